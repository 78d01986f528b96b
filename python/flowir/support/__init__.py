"""What every part may use: element types, optional dependencies, progress. No MLIR."""
