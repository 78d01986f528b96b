"""Products on narrow numbers: those that the user asks for, and those of a quantized model."""
