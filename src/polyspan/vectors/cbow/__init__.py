"""CBOW training of word embeddings."""
