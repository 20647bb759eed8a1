"""The supported Hugging Face architectures: where adapters go, and how the layers are run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from polyspan.nn.attention import build_padding_mask


@dataclass(frozen=True, kw_only=True)
class BackboneArchitecture:
    """What differs between the Hugging Face encoders that can serve as a backbone."""

    # The paths, with {} for the layer index, of the last module before the residual sum of the
    # attention sublayer and of the feed-forward sublayer.
    adapter_sites: tuple[str, str]
    # Maps (backbone, vectors [windows, pieces, input width], piece_counts [windows], layer_count)
    # to piece states [windows, pieces, width].
    run_layers: Callable[[Any, Tensor, Tensor, int], Tensor]
    skips_padding_position: bool = False  # position ids start after the padding id
    has_custom_attention: bool = False  # transformers cannot replace its attention function

    @property
    def has_bert_layers(self) -> bool:
        """Whether the layers can be run separately, which word layers and pruning require."""
        return self.run_layers is _run_bert


def run_bert_layers(layers: Sequence[nn.Module], states: Tensor, lengths: Tensor) -> Tensor:
    """Return `states` [windows, positions, width] after running the BERT `layers` in order.

    Attention ignores the padding beyond `lengths` [windows].
    """
    mask = (~build_padding_mask(states, lengths) * -1e4)[:, None, None]
    mask = mask.expand(-1, 1, states.shape[1], -1)
    for layer in layers:
        states = layer(states, mask)
    return states


def _run_bert(backbone: Any, vectors: Tensor, piece_counts: Tensor, layer_count: int) -> Tensor:
    """Run the embedding layer and the first `layer_count` layers of a BERT-like `backbone`.

    Maps the piece embeddings `vectors` [windows, pieces, input width], with the unpadded lengths
    `piece_counts` [windows], to states [windows, pieces, width].
    """
    type_ids = torch.zeros(vectors.shape[:2], dtype=torch.long, device=vectors.device)
    states = backbone.embeddings(inputs_embeds=vectors, token_type_ids=type_ids)
    if hasattr(backbone, "embeddings_project"):  # small ELECTRA models have narrower embeddings
        states = backbone.embeddings_project(states)
    return run_bert_layers(list(backbone.encoder.layer)[:layer_count], states, piece_counts)


def _run_xlm(backbone: Any, vectors: Tensor, piece_counts: Tensor, layer_count: int) -> Tensor:
    """Add position embeddings to `vectors`, and run `layer_count` layers of the XLM `backbone`.

    `vectors` and the result are [windows, pieces, width], with the unpadded lengths `piece_counts`
    [windows]. XLM's `forward` has data-dependent code and does not export.
    """
    positions = torch.arange(vectors.shape[1], device=vectors.device)
    states: Tensor = backbone.layer_norm_emb(vectors + backbone.position_embeddings(positions))
    mask = build_padding_mask(vectors, piece_counts)
    for layer in range(layer_count):
        states = backbone.layer_norm1[layer](states + backbone.attentions[layer](states, mask)[0])
        states = backbone.layer_norm2[layer](states + backbone.ffns[layer](states))
    return states


def _run_all_layers(
    backbone: Any, vectors: Tensor, piece_counts: Tensor, layer_count: int
) -> Tensor:
    """Return the last states [windows, pieces, width] of `backbone`. `layer_count` is ignored.

    `vectors` [windows, pieces, input width] has the unpadded lengths `piece_counts` [windows].
    """
    mask = build_padding_mask(vectors, piece_counts).long()
    states: Tensor = backbone(inputs_embeds=vectors, attention_mask=mask)[0]
    return states


_BERT = BackboneArchitecture(
    adapter_sites=("encoder.layer.{}.attention.output.dropout", "encoder.layer.{}.output.dropout"),
    run_layers=_run_bert,
)
_ROBERTA = replace(_BERT, skips_padding_position=True)

ARCHITECTURES = {
    "bert": _BERT,
    "camembert": _ROBERTA,
    "deberta-v2": replace(_BERT, run_layers=_run_all_layers, has_custom_attention=True),
    "distilbert": BackboneArchitecture(
        adapter_sites=("transformer.layer.{}.attention.out_lin", "transformer.layer.{}.ffn.lin2"),
        run_layers=_run_all_layers,
    ),
    "electra": _BERT,
    "modernbert": BackboneArchitecture(
        adapter_sites=("layers.{}.attn.Wo", "layers.{}.mlp.Wo"), run_layers=_run_all_layers
    ),
    "mpnet": BackboneArchitecture(
        adapter_sites=("encoder.layer.{}.attention.dropout", "encoder.layer.{}.output.dropout"),
        run_layers=_run_all_layers,
        skips_padding_position=True,
        has_custom_attention=True,
    ),
    "roberta": _ROBERTA,
    "xlm": BackboneArchitecture(
        adapter_sites=("attentions.{}.out_lin", "ffns.{}.lin2"),
        run_layers=_run_xlm,
        has_custom_attention=True,
    ),
    "xlm-roberta": _ROBERTA,
}
"""The supported architectures, by the `model_type` in a backbone's config.json."""
