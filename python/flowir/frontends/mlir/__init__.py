"""MLIR text, bytecode and modules as sources."""
