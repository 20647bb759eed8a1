"""Resolution of the defaults that depend on the backbone or on the training data."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from polyspan.config.model import ModelConfig, ResolvedModelConfig
from polyspan.config.options import TrainingOptions
from polyspan.core.errors import OptionError

DEFAULT_LEARNING_RATE = 1e-3
# Without the per-word entity loss, a backbone's states can collapse at the default rate.
_RELATION_ONLY_LEARNING_RATE = 4e-4
_MAX_DEFAULT_WINDOW_PIECES = 512  # even if a backbone accepts more: attention is quadratic
_STATIC_WINDOW_WORDS = 256
_DEFAULT_PASSAGE_WORDS = 100


@dataclass(frozen=True, kw_only=True)
class BackboneDescription:
    """The properties of a backbone that constrain a ModelConfig."""

    layer_count: int
    max_pieces: int  # the longest input, including special pieces
    supports_word_layers: bool  # whether its upper layers can run on pooled words


@dataclass(frozen=True, kw_only=True)
class DataDescription:
    """The properties of the training data that defaults depend on."""

    has_entity_labels: bool = True  # whether the model gets an entity head
    has_capitalized_entities: bool = False
    has_multi_sentence_documents: bool = False


def resolve_model_config(
    config: ModelConfig, backbone: BackboneDescription | None, data: DataDescription
) -> ResolvedModelConfig:
    """Return `config` with each None replaced by the default for `backbone` and `data`.

    `backbone` is None for a model on word vectors. Raise OptionError if `config` requests
    something that `backbone` or `data` does not allow.
    """
    is_relation_only = _is_relation_only(backbone, data)
    if config.entity_markers and not is_relation_only:
        raise OptionError("entity_markers requires a backbone and task='relations'. Omit it.")
    defaults: dict[str, Any]
    if backbone is None:
        config = replace(config, depth=None, first_adapted_layer=None, word_layer=None)
        depth = 0
        defaults = {
            "window_pieces": _STATIC_WINDOW_WORDS,
            "passage_words": 0,
            "restore_capitals": False,
            "relation_head": "paired",
        }
    else:
        _validate_backbone_limits(config, backbone)
        depth = config.depth or backbone.layer_count
        defaults = {
            "window_pieces": min(backbone.max_pieces, _MAX_DEFAULT_WINDOW_PIECES),
            # A model encodes sentences together only if its training data lets it learn to.
            "passage_words": _DEFAULT_PASSAGE_WORDS if data.has_multi_sentence_documents else 0,
            "restore_capitals": data.has_capitalized_entities,
            "relation_head": "marked",
        }
    defaults |= {
        "depth": depth,
        "first_adapted_layer": depth // 4,
        "word_layer": depth,
        "entity_markers": is_relation_only,
    }
    requested = {name: value for name, value in asdict(config).items() if value is not None}
    return ResolvedModelConfig(**defaults | requested)


def resolve_learning_rate(
    options: TrainingOptions, backbone: BackboneDescription | None, data: DataDescription
) -> float:
    """Return the peak learning rate of `options`, or else the default for `backbone` and `data`."""
    is_relation_only = _is_relation_only(backbone, data)
    default = _RELATION_ONLY_LEARNING_RATE if is_relation_only else DEFAULT_LEARNING_RATE
    return options.learning_rate or default


def _is_relation_only(backbone: BackboneDescription | None, data: DataDescription) -> bool:
    """Return whether a backbone is trained without an entity head."""
    return backbone is not None and not data.has_entity_labels


def _validate_backbone_limits(config: ModelConfig, backbone: BackboneDescription) -> None:
    """Raise OptionError if `config` needs layers or an input length that `backbone` lacks."""
    for name, limit in (("depth", backbone.layer_count), ("window_pieces", backbone.max_pieces)):
        if (value := getattr(config, name) or 0) > limit:
            raise OptionError(
                f"Invalid {name}={value}. Expected at most {limit} for {config.backbone}."
            )
    depth = config.depth or backbone.layer_count
    if config.word_layer not in (None, depth) and not backbone.supports_word_layers:
        raise OptionError(
            f"Invalid word_layer={config.word_layer}: the layers of {config.backbone} cannot read "
            "words. Omit word_layer."
        )
