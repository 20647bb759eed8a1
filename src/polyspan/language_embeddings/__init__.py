"""Pretraining of language embeddings. Requires the `train` extra."""

from polyspan.core.errors import require_extra

require_extra("train", "torch", "transformers", "onnxscript")
