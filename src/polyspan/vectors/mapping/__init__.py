"""Cross-lingual mapping of word embeddings."""
