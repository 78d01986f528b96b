"""Sources that are read through torch-mlir."""
