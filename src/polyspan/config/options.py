"""The options of training, adaptation, serving and word embeddings, with their defaults."""

import os
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from polyspan.config.model import ModelConfig, validate_choice, validate_range
from polyspan.core.errors import OptionError

Task = Literal["auto", "entities", "relations"]
Schedule = Literal["linear", "constant"]
PresetName = Literal["default", "ni-florian", "yan"]
StudentSize = Literal["fast", "small", "full"]
Precision = Literal["int8", "float32"]
CbowArchitecture = Literal["positional", "standard"]
MappingMethod = Literal["regular", "orthogonal", "semi-supervised", "unsupervised"]

_MAX_SEED = 2**32 - 1
_MIN_LEARNING_RATE = 1e-12


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The options of supervised training.

    Attributes:
        model: The architecture.
        start: A model to fine-tune: "builtin", a directory or a Hub name.
        task: "auto" trains every task that the data annotates.
        symmetric: The relation labels that have no direction.
        exhaustive: Treat a label that a corpus never uses as negative there, not as unannotated.
        epochs: The maximum number of epochs; by default 3 to 30, fewer for more data.
        learning_rate: The peak learning rate; by default 1e-3, or 4e-4 for relations alone.
        backbone_learning_rate: The peak learning rate of the pretrained weights, with
            tuning="full".
        schedule: "linear" is a warm-up followed by a linear decay, and "constant" has neither.
        weight_decay: AdamW's decoupled weight decay.
        batch_pieces: The maximum batch size in subword pieces, including padding.
        batch_sentences: The batch size in sentences; overrides batch_pieces.
        patience: The number of epochs without a better dev score before early stopping.
        case_noise: The fraction of passages that get random capitals in each epoch.
        lower_case: The fraction of passages that are lowercased, with a backbone.
        seed: The random seed.
        ensemble: The number of models, from consecutive seeds, that are combined.
        device: A PyTorch device; by default CUDA or MPS if available, and otherwise the CPU.
    """

    model: ModelConfig = field(default_factory=ModelConfig)
    start: str | None = None
    task: Task = "auto"
    symmetric: tuple[str, ...] = ()
    exhaustive: bool = False
    epochs: int | None = None
    learning_rate: float | None = None
    backbone_learning_rate: float = 5e-5
    schedule: Schedule = "linear"
    weight_decay: float = 0.01
    batch_pieces: int = 640
    batch_sentences: int | None = None
    patience: int = 3
    case_noise: float = 0.25
    lower_case: float = 0.15
    seed: int = 0
    ensemble: int = 1
    device: str | None = None

    def __post_init__(self) -> None:
        """Make `start` a string and `symmetric` a sorted tuple of distinct labels.

        Raise OptionError for an invalid or conflicting field.
        """
        validate_choice(self, "task", Task)
        validate_choice(self, "schedule", Schedule)
        validate_range(self, "weight_decay", 0)
        if self.ensemble > 1 and self.model.vectors is None:
            raise OptionError(f"ensemble={self.ensemble} requires word vectors. Set vectors.")
        if self.ensemble > 1 and self.model.relation_head == "marked":
            raise OptionError("An ensemble cannot use relation_head='marked'. Omit relation_head.")
        if self.start is not None:
            object.__setattr__(self, "start", os.fspath(self.start))
        symmetric = [self.symmetric] if isinstance(self.symmetric, str) else self.symmetric
        object.__setattr__(self, "symmetric", tuple(sorted(set(symmetric))))
        for name in ("epochs", "batch_pieces", "batch_sentences", "patience", "ensemble"):
            validate_range(self, name, 1)
        for name in ("learning_rate", "backbone_learning_rate"):
            validate_range(self, name, _MIN_LEARNING_RATE)
        validate_range(self, "case_noise", 0, 1)
        validate_range(self, "lower_case", 0, 1)
        validate_range(self, "seed", 0, _MAX_SEED)


@dataclass(frozen=True, kw_only=True)
class LanguageOptions:
    """The options for pretraining language embeddings on parallel text.

    Of `model`, only `backbone`, `depth`, `first_adapted_layer` and `bottleneck_width` are stored.

    Attributes:
        model: The architecture of the adapters.
        width: The dimension of a language embedding.
        pairs: The number of translation pairs; by default 1,000 per language.
        learning_rate: The peak learning rate.
        seed: The random seed.
        device: A PyTorch device; by default a GPU if there is one.
    """

    model: ModelConfig = field(default_factory=ModelConfig)
    width: int = 16
    pairs: int | None = None
    learning_rate: float = 5e-4
    seed: int = 0
    device: str | None = None

    def __post_init__(self) -> None:
        """Raise OptionError unless `model` uses plain adapters and each number is in range."""
        if self.model.tuning != "adapters" or self.model.vectors:
            raise OptionError(
                "Language embeddings are trained with adapters. Omit tuning and vectors."
            )
        validate_range(self, "width", 1, 256)
        validate_range(self, "pairs", 1)
        validate_range(self, "learning_rate", _MIN_LEARNING_RATE)
        validate_range(self, "seed", 0, _MAX_SEED)


@dataclass(frozen=True, kw_only=True)
class AdaptOptions:
    """The options of self-training on unlabeled text and of knowledge distillation.

    Attributes:
        size: "fast" and "small" add a student of that size; "full" adds none.
        words: The maximum number of words per language.
        epochs: The number of distillation epochs.
        rounds: The number of self-training rounds. Each labels its shard with the previous model.
        temperature: The softmax temperature of the pseudo-labels; a value below 1 sharpens them.
        min_confidence: A sentence with a less probable tag adds no entity loss.
        learning_rate: The peak learning rate of self-training.
        seed: The random seed.
        device: A PyTorch device; by default a GPU if there is one.
    """

    size: StudentSize = "fast"
    words: int = 300_000
    epochs: int = 2
    rounds: int = 1
    temperature: float = 0.5
    min_confidence: float = 0.0
    learning_rate: float = 5e-4
    seed: int = 0
    device: str | None = None

    def __post_init__(self) -> None:
        """Raise OptionError if `size` is unknown or a number is out of range."""
        validate_choice(self, "size", StudentSize)
        for name in ("words", "epochs"):
            validate_range(self, name, 1)
        validate_range(self, "rounds", 1 if self.size == "full" else 0)
        validate_range(self, "temperature", 0.05, 1)
        validate_range(self, "min_confidence", 0, 1)
        validate_range(self, "learning_rate", _MIN_LEARNING_RATE)
        validate_range(self, "seed", 0, _MAX_SEED)


def preset(name: PresetName, vectors: str | os.PathLike[str] | None = None) -> TrainingOptions:
    """Return the training options of the preset `name`. Override them with `dataclasses.replace`.

    `vectors` is a file of word vectors. "ni-florian" requires it, and "yan" does not accept it.
    """
    if name not in get_args(PresetName):
        expected = ", ".join(get_args(PresetName))
        raise OptionError(f"Invalid preset={name!r}. Expected one of: {expected}.")
    vectors_path = None if vectors is None else os.fspath(vectors)
    if name == "default":
        return TrainingOptions(model=ModelConfig(vectors=vectors_path))
    published_options = TrainingOptions(schedule="constant", case_noise=0, lower_case=0)
    if name == "yan":
        if vectors_path is not None:
            raise OptionError("preset='yan' trains on a backbone. Omit vectors.")
        model = ModelConfig(
            first_adapted_layer=0,
            passage_words=0,
            bottleneck_width=256,
            restore_capitals=False,
            shortcut=False,
        )
        return replace(published_options, model=model, learning_rate=5e-4, batch_sentences=32)
    if vectors_path is None:
        raise OptionError("preset='ni-florian' trains on word vectors. Set vectors.")
    model = ModelConfig(
        vectors=vectors_path,
        word_features=False,
        vector_noise=0,
        shortcut=False,
        relation_head="linear",
    )
    return replace(published_options, model=model, task="relations", weight_decay=0)


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    """The options of the HTTP server.

    Attributes:
        host: The address to listen on. Any address but loopback requires `token`.
        port: The TCP port; 0 selects a free one.
        token: The bearer token that requests must send.
        max_body_bytes: The maximum size of a request body.
        max_queue: The maximum number of waiting and running requests.
    """

    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = field(default=None, repr=False)
    max_body_bytes: int = 1_000_000
    max_queue: int = 256

    def __post_init__(self) -> None:
        """Raise OptionError if `port`, `max_body_bytes` or `max_queue` is out of range."""
        validate_range(self, "port", 0, 65535)
        for name in ("max_body_bytes", "max_queue"):
            validate_range(self, name, 1)


@dataclass(frozen=True, kw_only=True)
class CbowOptions:
    """The options for training word vectors with CBOW.

    Attributes:
        architecture: "positional" is the paper's variant, and "standard" is word2vec's CBOW.
        width: The dimension of a vector.
        window: The number of context words on either side.
        negatives: The number of negative samples per word.
        epochs: The number of passes over the corpus.
        min_count: The minimum frequency of a vocabulary word.
        max_words: The maximum vocabulary size.
        subsampling: The frequency above which words are subsampled; 0 disables it.
        learning_rate: The initial rate; by default 0.05, or 0.075 for "standard".
        lower_case: Lowercase the corpus.
        seed: The random seed.
        threads: The number of threads; by default all cores. With 1, a run is deterministic.
    """

    architecture: CbowArchitecture = "positional"
    width: int = 300
    window: int = 5
    negatives: int = 5
    epochs: int = 5
    min_count: int = 5
    max_words: int = 200_000
    subsampling: float = 3e-5
    learning_rate: float | None = None
    lower_case: bool = False
    seed: int = 0
    threads: int | None = None

    def __post_init__(self) -> None:
        """Raise OptionError if `architecture` is unknown or a number is out of range."""
        validate_choice(self, "architecture", CbowArchitecture)
        for name in ("negatives", "epochs", "min_count", "max_words", "threads"):
            validate_range(self, name, 1)
        validate_range(self, "width", 1, 10_000)
        validate_range(self, "window", 1, 100)
        validate_range(self, "subsampling", 0, 1)
        validate_range(self, "learning_rate", 1e-9, 10)
        validate_range(self, "seed", 0)

    @property
    def initial_learning_rate(self) -> float:
        """`learning_rate`, or else the default for `architecture`."""
        return self.learning_rate or (0.075 if self.architecture == "standard" else 0.05)


@dataclass(frozen=True, kw_only=True)
class MappingOptions:
    """The options for mapping target-language word vectors into the source embedding space.

    Attributes:
        method: The mapping algorithm.
        pairs: Use only this many most frequent target words; by default all.
        plain: Use the published method, without polyspan's refinements.
        normalise: Scale the vectors to unit length; by default only for "orthogonal".
        seed: The random seed.
    """

    method: MappingMethod = "regular"
    pairs: int | None = None
    plain: bool = False
    normalise: bool | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        """Raise OptionError if `method` is unknown, or `pairs` or `seed` is out of range."""
        validate_choice(self, "method", MappingMethod)
        validate_range(self, "pairs", 1)
        validate_range(self, "seed", 0)

    @property
    def requires_unit_length(self) -> bool | None:
        """Whether the vectors must have unit length, or None if the source space decides."""
        return True if self.normalise is None and self.method == "orthogonal" else self.normalise
