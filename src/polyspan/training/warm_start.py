"""Warm start: initializing a model from a trained one that may have different labels."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Self

from polyspan.config import ModelConfig
from polyspan.core.document import Document
from polyspan.core.errors import OptionError
from polyspan.core.progress import Progress
from polyspan.core.schema import Schema
from polyspan.inference.loading import load_extractor
from polyspan.nn.model import JointModel
from polyspan.nn.stored_weights import get_stored_names, get_stored_weights, load_weights
from polyspan.storage.model_lookup import resolve_model_directory
from polyspan.storage.saved_model import SavedModel, load_saved_model

# These fields of ModelConfig affect the shape of no weight.
_OVERRIDABLE_FIELDS = (
    "window_pieces",
    "passage_words",
    "restore_capitals",
    "entity_markers",
    "dropout",
)
_SAMPLE_CHARS = 60_000
_MIN_MATCH_RATIO = 0.25  # of a new label's annotations, at which the source label is predicted


@dataclass(frozen=True)
class WarmStart:
    """The source model of a warm start, and how the new model relates to it."""

    saved_model: SavedModel
    config: ModelConfig  # of the new model
    label_mapping: Mapping[str, str]  # from new labels to the source model's

    @classmethod
    def open(
        cls,
        model_name: str,
        requested_config: ModelConfig,
        documents: Sequence[Document],
        progress: Progress,
    ) -> Self:
        """Load the model `model_name`, and map the labels of `documents` to its labels.

        The mapping is logged to `progress`. Raises OptionError if the model cannot be a source, or
        if `requested_config` asks for another architecture.
        """
        saved_model = load_saved_model(resolve_model_directory(model_name))
        config = saved_model.manifest.config
        if config.vectors or config.tuning in ("generated", "full"):
            cause = "word vectors" if config.vectors else f"tuning={config.tuning!r}"
            raise OptionError(
                f"Training cannot start from {model_name}, which uses {cause}. Expected a model "
                "with plain adapters on a backbone, such as builtin."
            )
        merged_config = _merge_configs(config, requested_config)
        label_mapping = _infer_label_mapping(saved_model, documents, progress)
        if pairs := [f"{label} from {source}" for label, source in sorted(label_mapping.items())]:
            progress.note(f"Labels initialized from the source model: {', '.join(pairs)}.")
        return cls(saved_model, merged_config, label_mapping)

    def load_into(self, model: JointModel, schema: Schema) -> None:
        """Copy the source model's weights into `model`, whose labels are `schema`.

        The rows of a label that matches no source label keep their random initialization.
        """
        source_weights, weights = self.saved_model.load_weights(), get_stored_weights(model)
        source_schema, stored_names = self.saved_model.manifest.schema, get_stored_names(model)
        transfers = {
            stored_names[transfer.weight]: transfer
            for head in (model.entities, model.relations)
            if head
            for transfer in head.plan_label_transfer(schema, source_schema, self.label_mapping)
        }
        for name in weights.keys() & source_weights.keys():
            if transfer := transfers.get(name):
                weights[name][transfer.index] = source_weights[name][transfer.source_index]
            elif weights[name].shape == source_weights[name].shape:
                weights[name] = source_weights[name]
        load_weights(model, weights)


def _merge_configs(source: ModelConfig, requested: ModelConfig) -> ModelConfig:
    """Return `source` with the fields that affect no weight's shape taken from `requested`.

    Raises OptionError if another field of `requested` has neither its default nor `source`'s value.
    """
    for field in fields(requested):
        value, source_value = getattr(requested, field.name), getattr(source, field.name)
        if field.name not in _OVERRIDABLE_FIELDS and value not in (field.default, source_value):
            raise OptionError(
                f"{field.name}={value!r} conflicts with the model that training starts from, which "
                f"has {field.name}={source_value!r}. Omit {field.name}."
            )
    overrides = {name: getattr(requested, name) for name in _OVERRIDABLE_FIELDS}
    return ModelConfig(**asdict(source) | overrides)


def _infer_label_mapping(
    saved_model: SavedModel, documents: Sequence[Document], progress: Progress
) -> dict[str, str]:
    """Map each label of `documents` to the label that `saved_model` most often predicts for it.

    The model runs on a sample of `documents`, and annotations match by their end offsets. A label
    is omitted if that prediction matches less than `_MIN_MATCH_RATIO` of its annotations.
    """
    step = max(1, sum(len(document.text) for document in documents) // _SAMPLE_CHARS)
    sample = documents[::step]
    predictions = load_extractor(saved_model.directory, progress=progress).pipe(sample)
    gold_counts = Counter[str]()
    confusion: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for gold, predicted in zip(sample, predictions, strict=True):
        predicted_labels = defaultdict(list)
        for key, label in _iter_annotations(predicted):
            predicted_labels[key].append(label)
        for key, label in _iter_annotations(gold):
            gold_counts[label] += 1
            confusion[label].update(predicted_labels[key])
    return {
        label: source_label
        for label, counts in confusion.items()
        for source_label, count in counts.most_common(1)
        if count >= _MIN_MATCH_RATIO * gold_counts[label]
    }


def _iter_annotations(document: Document) -> Iterator[tuple[Hashable, str]]:
    """Yield (end offset, label) for each entity, and ((head end, tail end), label) per relation.

    The annotations are those of `document`. Corpora agree more often on end offsets than on start
    offsets.
    """
    for entity in document.entities or ():
        yield entity.end, entity.label
    for head, relation, tail in document.triples():
        yield (head.end, tail.end), relation.label
