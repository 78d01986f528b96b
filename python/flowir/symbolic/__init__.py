"""Sizes that are not known until run time, and what can be proved of them. No MLIR."""
