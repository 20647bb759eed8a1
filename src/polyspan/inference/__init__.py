"""Extraction from documents with a trained model. Only `torch_loading` imports torch."""
