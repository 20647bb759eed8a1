"""Saved models, language embeddings and backbones on disk."""
