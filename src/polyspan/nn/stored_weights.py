"""The stored names of a model's tensors, and reading and writing weights by those names.

A stored name is a key of a safetensors file and, with a prefix, an input name of an ONNX graph. It
is the tensor's attribute path, with each attribute translated by `_STORED_ATTRIBUTE_NAMES`. To
rename an attribute of a module, add it to that table. tests/nn/test_stored_weights.py lists every
stored name.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from polyspan.storage.saved_model import LANGUAGE_EMBEDDINGS_TENSOR, TUNED_PIECE_IDS_TENSOR

_STORED_ATTRIBUTE_NAMES = {
    # BiLSTM
    "forward_lstm": "rightward",
    "backward_lstm": "leftward",
    # TransformerEncoder
    "embedding_deltas": "changes",
    "piece_ids": "pieces",
    # Relation heads
    "type_embeddings": "types",
    "position_embeddings": "layout",
    "argument_projection": "arguments",
    "context_projection": "context",
    # EntityMarkerRelationHead
    "word_encoder": "words",
    "type_markers": "marks",
    "boundary_markers": "edges",
    "relative_position_bias": "offsets",
    "input_projection": "project",
    "role_projection": "roles",
    "position_bias": "position",
    "message_passing": "neighbours",
}
_BACKBONE_PATH = "encoder.backbone."
# These are stored although supervised training does not update them.
_STORED_CONSTANTS = (LANGUAGE_EMBEDDINGS_TENSOR, TUNED_PIECE_IDS_TENSOR)


def get_stored_names(model: nn.Module) -> dict[Tensor, str]:
    """Return the name under which each parameter and buffer of `model` is saved, keyed by tensor.

    A tensor with several attribute paths is named after the first. Paths inside a backbone are
    defined by Hugging Face's checkpoints and are not translated.
    """
    return {
        tensor: path
        if path.startswith(_BACKBONE_PATH)
        else ".".join(_STORED_ATTRIBUTE_NAMES.get(name, name) for name in path.split("."))
        for path, tensor in chain(model.named_parameters(), model.named_buffers())
    }


def get_trainable_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    """Return the parameters of `model` that require gradients, by stored name."""
    names = get_stored_names(model)
    return {names[weight]: weight for weight in model.parameters() if weight.requires_grad}


def get_backbone_tensor_name(stored_name: str) -> str:
    """Return `stored_name` without "encoder.backbone.": its name in the backbone's checkpoint."""
    return stored_name.removeprefix(_BACKBONE_PATH)


def get_stored_weights(model: nn.Module) -> dict[str, NDArray[Any]]:
    """Return the tensors of `model` to save, as arrays by stored name.

    These are the trainable ones, the language embeddings and the ids of fine-tuned pieces.
    """
    return {
        name: tensor.numpy(force=True)
        for tensor, name in get_stored_names(model).items()
        if tensor.requires_grad or name in _STORED_CONSTANTS
    }


@torch.no_grad()
def load_weights(model: nn.Module, weights: Mapping[str, NDArray[Any]]) -> None:
    """Copy `weights`, keyed by stored name, into `model`, and leave its other tensors unchanged.

    Every name must belong to a tensor of `model` with the same shape.
    """
    tensors = {name: tensor for tensor, name in get_stored_names(model).items()}
    for name, weight in weights.items():
        assert tensors[name].shape == weight.shape, f"{name} has shape {weight.shape}"
        tensors[name].copy_(torch.from_numpy(weight))
