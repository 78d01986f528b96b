"""Facts about IR, which several phases ask for: shapes, aliases, calls and products."""
