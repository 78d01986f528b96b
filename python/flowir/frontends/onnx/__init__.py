"""The ONNX importer. Its modules need the `onnx` package."""
