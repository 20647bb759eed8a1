"""The architecture of a model: as the user requests it, and with its defaults resolved."""

import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Literal, Self, get_args

from polyspan.core.errors import OptionError

ContextLayerType = Literal["bilstm", "cnn", "none"]
EntityHeadType = Literal["crf"]
RelationHeadType = Literal["marked", "paired", "linear"]
TuningMode = Literal["adapters", "generated", "frozen", "full"]


def validate_range(options: object, name: str, minimum: float, maximum: float = math.inf) -> None:
    """Raise OptionError unless the field `name` of `options` is None or in [minimum, maximum]."""
    value = getattr(options, name)
    if value is not None and not minimum <= value <= maximum:
        expected = f"at least {minimum}" if maximum == math.inf else f"{minimum} to {maximum}"
        raise OptionError(f"Invalid {name}={value}. Expected {expected}.")


def validate_choice(options: object, name: str, choices: object) -> None:
    """Raise OptionError unless the field `name` of `options` is in the Literal type `choices`."""
    if (value := getattr(options, name)) not in get_args(choices):
        expected = ", ".join(get_args(choices))
        raise OptionError(f"Invalid {name}={value!r}. Expected one of: {expected}.")


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The architecture of a model. Training replaces None with a default for its backbone and data.

    Layers are indexed from 0. A passage is a run of consecutive sentences that is encoded together.

    Attributes:
        backbone: A Hugging Face Hub name or a directory.
        tuning: Which part of the backbone is trained.
        languages: A directory of language embeddings, which generate the adapters.
        depth: How many of the backbone's layers run; by default all.
        first_adapted_layer: The first layer with adapters; by default depth // 4.
        word_layer: The first layer that runs on words, not pieces; by default none.
        window_pieces: The maximum input length in subword pieces; by default the backbone's, up to
            512.
        passage_words: The length of a passage; by default 100, or 0 if the data is single
            sentences.
        bottleneck_width: The size of an adapter's hidden layer.
        restore_capitals: Apply truecasing; by default if the entities have capitals.
        entity_markers: Insert markers around given entities; by default without an entity head.
        vectors: A file of word vectors, which then replace the backbone.
        vector_words: The maximum vocabulary size.
        normalise: Scale the vectors to unit length, as an orthogonal mapping requires.
        word_features: Add case and digit features, and fallback vectors for unknown words.
        vector_noise: Gaussian noise in training, relative to a vector's magnitude.
        context: The layer between the encoder and the heads.
        shortcut: Add a linear skip connection around the context layer.
        entity_head: The type of the entity head.
        relation_head: By default "marked", or on word vectors the smaller "paired". "linear" is the
            paper's.
        lstm_width: The BiLSTM's hidden size in each direction.
        cnn_width: The CNN's number of filters.
        type_width: The dimension of an entity label's embedding in the relation head.
        pair_width: The size of the relation head's hidden layers.
        dropout: The dropout rate around the BiLSTM and in the relation head.
    """

    backbone: str = "FacebookAI/xlm-roberta-base"
    tuning: TuningMode = "adapters"
    languages: str | None = None
    depth: int | None = None
    first_adapted_layer: int | None = None
    word_layer: int | None = None
    window_pieces: int | None = None
    passage_words: int | None = None
    bottleneck_width: int = 128
    restore_capitals: bool | None = None
    entity_markers: bool | None = None

    vectors: str | None = None
    vector_words: int = 200_000
    normalise: bool = False
    word_features: bool = True
    vector_noise: float = 1.0

    context: ContextLayerType = "bilstm"
    shortcut: bool = True
    entity_head: EntityHeadType = "crf"
    relation_head: RelationHeadType | None = None
    lstm_width: int = 200
    cnn_width: int = 400
    type_width: int = 50
    pair_width: int = 256
    dropout: float = 0.2

    _MIN_DEPTH: ClassVar[int] = 1

    def __post_init__(self) -> None:
        """Convert paths to strings, and set `tuning` to "generated" if `languages` is set.

        Raise OptionError for an invalid or conflicting field.
        """
        for name in ("backbone", "languages", "vectors"):
            if isinstance(path := getattr(self, name), os.PathLike):
                object.__setattr__(self, name, os.fspath(path))
        if self.vectors is None and self.normalise:
            raise OptionError("normalise requires word vectors. Set vectors, or omit normalise.")
        validate_choice(self, "tuning", TuningMode)
        if self.vectors is not None and (self.tuning != "adapters" or self.languages):
            raise OptionError(
                "tuning and languages require a backbone. Omit them, or omit vectors."
            )
        if self.languages is not None:
            if self.tuning in ("frozen", "full"):
                raise OptionError(f"tuning={self.tuning!r} has no adapters. Omit languages.")
            object.__setattr__(self, "tuning", "generated")
        elif self.tuning == "generated":
            raise OptionError(
                "tuning='generated' requires languages. Train them with `polyspan languages train`."
            )
        validate_choice(self, "context", ContextLayerType)
        validate_choice(self, "entity_head", EntityHeadType)
        if self.relation_head is not None:
            validate_choice(self, "relation_head", RelationHeadType)
        validate_range(self, "vector_noise", 0)
        validate_range(self, "depth", self._MIN_DEPTH)
        widths = ("bottleneck_width", "lstm_width", "cnn_width", "type_width", "pair_width")
        for name in ("vector_words", *widths):
            validate_range(self, name, 1)
        for name in ("first_adapted_layer", "word_layer"):
            validate_range(self, name, 0, self.depth or math.inf)
        validate_range(self, "window_pieces", 8)
        validate_range(self, "passage_words", 0)
        validate_range(self, "dropout", 0, 0.9)

    def strip_local_paths(self) -> Self:
        """Return a copy in which a local `backbone` is reduced to its directory's base name."""
        path = Path(self.backbone)
        return replace(self, backbone=path.resolve().name) if path.is_dir() else self


@dataclass(frozen=True, kw_only=True)
class ResolvedModelConfig(ModelConfig):
    """A ModelConfig with every default resolved, as a manifest stores it.

    `resolve_model_config` creates it. A model on word vectors runs no backbone layer, so its three
    layer fields are 0.
    """

    # field() removes the inherited default, None.
    depth: int = field()
    first_adapted_layer: int = field()
    word_layer: int = field()  # equal to `depth` if no layer runs on words
    window_pieces: int = field()
    passage_words: int = field()
    restore_capitals: bool = field()
    entity_markers: bool = field()
    relation_head: RelationHeadType = field()

    _MIN_DEPTH: ClassVar[int] = 0

    @property
    def has_word_layers(self) -> bool:
        """Whether the backbone's upper layers run on pooled words and not on subword pieces."""
        return self.word_layer != self.depth
