"""Loading of a pretrained Hugging Face encoder."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, AutoConfig, AutoModel
from transformers.initialization import no_init_weights
from transformers.masking_utils import eager_mask

from polyspan.config import BackboneDescription, ResolvedModelConfig
from polyspan.core.errors import ModelError, summarize_error
from polyspan.nn.attention import compute_attention
from polyspan.nn.encoders.architectures import ARCHITECTURES
from polyspan.storage.backbone import BACKBONE_WEIGHTS_FILE, BackboneWeights

_ATTENTION_IMPLEMENTATION = "polyspan"


def describe_backbone(directory: Path, name: str) -> BackboneDescription:
    """Return the layer count, input limit and word-layer support of the backbone in `directory`.

    No weights are loaded. Raise ModelError, which calls the backbone `name`, if it is not a
    supported encoder.
    """
    hf_config = _read_hf_config(directory, name)
    architecture = ARCHITECTURES[hf_config.model_type]
    unused_positions = hf_config.pad_token_id + 1 if architecture.skips_padding_position else 0
    return BackboneDescription(
        layer_count=hf_config.num_hidden_layers,
        max_pieces=hf_config.max_position_embeddings - unused_positions,
        supports_word_layers=architecture.has_bert_layers,
    )


def load_backbone(directory: Path, config: ResolvedModelConfig) -> Any:
    """Load the first `config.depth` layers of the encoder in `directory`, frozen, in float32.

    Dropout and the pooler are disabled. Raise ModelError if the checkpoint lacks a tensor.
    """
    hf_config = _read_hf_config(directory, config.backbone)
    hf_config.num_hidden_layers = config.depth
    # Without dropout, the frozen layers run as they do at inference, and faster on a CPU.
    hf_config.update({name: 0.0 for name in hf_config.to_dict() if "dropout" in name})

    AttentionInterface.register(_ATTENTION_IMPLEMENTATION, _compute_hf_attention)
    AttentionMaskInterface.register(_ATTENTION_IMPLEMENTATION, eager_mask)
    has_custom_attention = ARCHITECTURES[hf_config.model_type].has_custom_attention
    with no_init_weights():
        model = AutoModel.from_config(  # type: ignore[no-untyped-call]
            hf_config,
            attn_implementation="eager" if has_custom_attention else _ATTENTION_IMPLEMENTATION,
            dtype=torch.float32,
            trust_remote_code=False,
        )
    model.pooler = None
    # The ONNX engine also reads through BackboneWeights, so a backbone that trains also loads.
    weights = BackboneWeights(directory / BACKBONE_WEIGHTS_FILE)
    if missing_names := set(model.state_dict()) - set(weights):
        raise ModelError(
            f"The backbone {config.backbone} has no tensor {min(missing_names)}. Choose another."
        )
    tensors = {
        name: torch.from_numpy(weights[name].astype("float32", copy=False))
        for name in model.state_dict()
    }
    model.load_state_dict(tensors, assign=True)
    return model.requires_grad_(False)


def _read_hf_config(directory: Path, name: str) -> Any:
    """Return the Hugging Face configuration in `directory`, of the backbone called `name`.

    Raise ModelError if it is unreadable, or its architecture is unsupported or causal.
    """
    try:
        hf_config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ModelError(
            f"Cannot read the backbone {name} ({summarize_error(error)}). Choose another."
        ) from None
    if hf_config.model_type not in ARCHITECTURES:
        raise ModelError(
            f"The backbone {name} has model_type={hf_config.model_type!r}. "
            f"Expected one of: {', '.join(ARCHITECTURES)}."
        )
    if getattr(hf_config, "is_decoder", False) or getattr(hf_config, "causal", False):
        raise ModelError(
            f"The backbone {name} is causal: it attends from left to right only. "
            "Choose a bidirectional encoder."
        )
    return hf_config


def _compute_hf_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **options: Any
) -> tuple[Tensor, None]:
    """Return attention [windows, positions, heads, width], and None for its weights.

    This is `compute_attention` with transformers' signature. `query`, `key` and `value` are
    [windows, heads, positions, width], and `options["scaling"]` scales the scores.
    """
    return compute_attention(query, key, value, mask, options["scaling"]), None
