"""Word embeddings: storage, CBOW training and cross-lingual mapping (Ni and Florian, 2019)."""
