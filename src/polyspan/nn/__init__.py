"""The PyTorch model: encoders, context layers, heads, and structured pruning."""
