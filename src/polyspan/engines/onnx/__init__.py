"""ONNX export, compilation and execution."""
