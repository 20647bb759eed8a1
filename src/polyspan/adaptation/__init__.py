"""Self-training and knowledge distillation. Needs the `train` extra."""

from polyspan.core.errors import require_extra

require_extra("train", "torch", "transformers", "onnxscript")
