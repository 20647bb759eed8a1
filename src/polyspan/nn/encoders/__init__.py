"""Encoders from piece embeddings to word states."""
