"""Do at compile time what depends only on constants."""
