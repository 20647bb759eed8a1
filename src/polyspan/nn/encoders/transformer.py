"""The transformer encoder: a pretrained backbone whose piece states are averaged into words."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from polyspan.config import ResolvedModelConfig
from polyspan.nn.encoders.adapters import Adapter, AdapterGenerator
from polyspan.nn.encoders.architectures import ARCHITECTURES, run_bert_layers
from polyspan.storage.manifest import LanguageSpec


class EmbeddingDeltas(nn.Module):
    """Trainable offsets of `width` that full fine-tuning adds to the embeddings of `piece_ids`."""

    piece_ids: Tensor

    def __init__(self, piece_ids: Sequence[int], width: int) -> None:
        super().__init__()
        self.register_buffer("piece_ids", torch.tensor(sorted(piece_ids)))
        self.vectors = nn.Parameter(torch.zeros(len(piece_ids), width))

    def forward(self, ids: Tensor) -> Tensor:
        """Return the offsets [..., width] of `ids` [...], which are zero for all other pieces."""
        rows = torch.searchsorted(self.piece_ids, ids).clamp_max(len(self.piece_ids) - 1)
        vectors = nn.functional.embedding(rows, self.vectors)
        return vectors * (self.piece_ids[rows] == ids)[..., None]


class TransformerEncoder(nn.Module):
    """An encoder on the Hugging Face model `backbone`, prepared for `config.tuning`.

    The backbone is frozen, fully fine-tuned, or given adapters. Generated adapters need
    `languages`. Full fine-tuning trains the embeddings of the piece ids `tuned_pieces` only.
    """

    def __init__(
        self,
        backbone: Any,
        config: ResolvedModelConfig,
        languages: LanguageSpec | None = None,
        tuned_pieces: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.backbone = backbone
        embeddings = backbone.get_input_embeddings()
        self.width: int = backbone.config.hidden_size
        self.input_width: int = embeddings.embedding_dim
        self.architecture = ARCHITECTURES[backbone.config.model_type]
        self._word_layer, self.has_word_layers = config.word_layer, config.has_word_layers
        self._languages = languages
        self.embedding_deltas = self.generator = None
        if config.tuning == "full":
            backbone.requires_grad_(True)
            embeddings.requires_grad_(False)
            self.embedding_deltas = EmbeddingDeltas(tuned_pieces, self.input_width)
        elif config.tuning != "frozen":
            adapters = [
                self._insert_adapter(
                    site.format(layer), Adapter(self.width, config.bottleneck_width)
                )
                for layer in range(config.first_adapted_layer, config.depth)
                for site in self.architecture.adapter_sites
            ]
            if languages and adapters:
                self.generator = AdapterGenerator(adapters, len(languages.codes), languages.width)

    def select_language(self, language: str | None) -> None:
        """Generate the adapters of `language`, if this encoder has generated adapters."""
        if self.generator and self._languages:
            self.generator.select_languages(self._languages.get_embedding_indices(language))

    def embed_pieces(self, ids: Tensor) -> Tensor:
        """Return the embeddings [windows, pieces, input width] of `ids` [windows, pieces].

        The lookup is outside `forward`, so that the ONNX engine need not load the whole table.
        """
        vectors: Tensor = self.backbone.get_input_embeddings()(ids)
        return vectors + self.embedding_deltas(ids) if self.embedding_deltas else vectors

    def forward(
        self, vectors: Tensor, piece_counts: Tensor, pooling: Tensor, word_counts: Tensor
    ) -> Tensor:
        """Encode `vectors` [windows, pieces, input width] to word states [windows, words, width].

        `pooling` [windows, words, pieces] averages pieces into words after `config.word_layer`
        layers. `piece_counts` and `word_counts` [windows] exclude the padding.
        """
        piece_states = self.architecture.run_layers(
            self.backbone, vectors, piece_counts, self._word_layer
        )
        word_states = (pooling @ piece_states).float()
        if not self.has_word_layers:
            return word_states
        upper_layers = list(self.backbone.encoder.layer)[self._word_layer :]
        return run_bert_layers(upper_layers, word_states, word_counts)

    def _insert_adapter(self, site: str, adapter: Adapter) -> Adapter:
        """Insert `adapter` after the backbone's module at the path `site`, and return it."""
        module = self.backbone.get_submodule(site)
        if isinstance(module, nn.Dropout):  # dropout is disabled, so the adapter can replace it
            self.backbone.set_submodule(site, adapter)
        else:
            module.adapter = adapter
            module.register_forward_hook(lambda module, _, output: module.adapter(output))
        return adapter
