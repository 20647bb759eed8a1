"""The `Engine` protocol, batching, and the ONNX Runtime and PyTorch engines."""
