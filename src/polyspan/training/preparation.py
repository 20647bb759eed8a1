"""Preparation of a training run: the dev split, the encoder, the examples and the configuration."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from polyspan.config import (
    ModelConfig,
    ResolvedModelConfig,
    TrainingOptions,
    resolve_learning_rate,
    resolve_model_config,
)
from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.core.progress import Progress
from polyspan.core.schema import Schema
from polyspan.nn.factory import (
    EncoderFactory,
    StaticEncoderFactory,
    TransformerEncoderFactory,
    build_model,
)
from polyspan.nn.model import JointModel
from polyspan.nn.stored_weights import load_weights
from polyspan.storage.backbone import pin_backbone
from polyspan.storage.language_embeddings import load_generator_weights, load_language_embeddings
from polyspan.storage.manifest import LanguageSpec
from polyspan.text.examples import Example
from polyspan.training.dataset import (
    assign_languages,
    choose_split_indices,
    filter_annotated,
    split_small_corpus,
)
from polyspan.training.example_building import (
    add_entity_markers,
    build_examples,
    describe_data,
    infer_schema,
    select_examples,
)
from polyspan.training.label_coverage import infer_label_coverage
from polyspan.training.warm_start import WarmStart


@dataclass(frozen=True)
class ModelInitialization:
    """The pretrained parts that a new model starts from."""

    encoder_factory: EncoderFactory
    config: ModelConfig  # the requested one, constrained by these parts and without their paths
    warm_start: WarmStart | None = None
    generator_directory: Path | None = None  # this and the next two are for generated adapters
    languages: LanguageSpec | None = None
    document_languages: Sequence[str | None] | None = None  # of the training documents


@dataclass(frozen=True, kw_only=True)
class TrainingSetup:
    """The data, the resolved configuration and the initialization of a training run."""

    options: TrainingOptions  # with `model` and `learning_rate` resolved
    config: ResolvedModelConfig  # equal to `options.model`
    schema: Schema
    initialization: ModelInitialization
    train: Sequence[Document]
    dev: Sequence[Document]
    examples: Sequence[Example]  # of `train`

    @property
    def word_count(self) -> int:
        """The number of words in the training examples."""
        return sum(len(example.sentence.words) for example in self.examples)

    def build_initial_model(self) -> JointModel:
        """Return a new model with a pretrained encoder, and other weights drawn from torch's RNG.

        A warm start's weights, or a pretrained adapter generator, are then loaded into it.
        """
        initialization, config = self.initialization, self.config
        factory = initialization.encoder_factory
        if isinstance(factory, StaticEncoderFactory):
            return build_model(factory.build_encoder(config), config, self.schema)
        tokenizer, tuned_pieces = factory.tokenizer, set[int]()
        if config.tuning == "full":
            tuned_pieces = {tokenizer.bos_id, tokenizer.eos_id}
            for example in self.examples:
                tuned_pieces.update(tokenizer(example.sentence).ids.tolist())
        encoder = factory.build_encoder(config, initialization.languages, list(tuned_pieces))
        model = build_model(encoder, config, self.schema)
        if initialization.warm_start:
            initialization.warm_start.load_into(model, self.schema)
        if initialization.generator_directory:
            load_weights(model, load_generator_weights(initialization.generator_directory))
        return model


def prepare_training(
    documents: Sequence[Document],
    dev: Sequence[Document] | None,
    options: TrainingOptions,
    progress: Progress,
) -> TrainingSetup:
    """Return a run's train and dev data, examples, label schema, encoder and resolved `options`.

    Unannotated `documents` are skipped, and the labels are validated. If `dev` is None, part of
    `documents` is held out. The schema covers all of `documents`.
    """
    documents = filter_annotated(documents, progress)
    split_documents: Sequence[Document] = documents
    train_indices: Sequence[int] = range(len(documents))
    # The labels are validated before the backbone's download, and again once the schema is known.
    entity_labels, relation_labels = _collect_labels(documents)
    _validate_labels(entity_labels, relation_labels, options, dev)
    if dev is None:
        split_documents = split_small_corpus(documents)
        train_indices, dev_indices = choose_split_indices(split_documents, options.seed, progress)
        dev = [split_documents[index] for index in dev_indices]
    train = [split_documents[index] for index in train_indices]
    if not options.exhaustive:
        train = infer_label_coverage(train, dev, progress)

    initialization = _open_initialization(options, train, dev, progress)
    factory = initialization.encoder_factory
    find_boundaries = factory.tokenizer.find_word_boundaries
    examples, skipped = build_examples(documents, options.task, find_boundaries, options.symmetric)
    skipped.log_summary(progress, "Not learned from:")
    schema = infer_schema(examples, options.symmetric)
    _validate_labels(schema.entity_labels, schema.relation_labels, options, dev)
    if split_documents is not documents:  # its sentences are new documents, with new offsets
        examples, _ = build_examples(
            split_documents, options.task, find_boundaries, options.symmetric
        )
    examples = select_examples(examples, train_indices, train, initialization.document_languages)

    data = describe_data(examples, schema)
    config = resolve_model_config(initialization.config, factory.description, data)
    learning_rate = resolve_learning_rate(options, factory.description, data)
    return TrainingSetup(
        options=replace(options, model=config, learning_rate=learning_rate),
        config=config,
        schema=schema,
        initialization=initialization,
        train=train,
        dev=dev,
        examples=list(map(add_entity_markers, examples)) if config.entity_markers else examples,
    )


def _open_initialization(
    options: TrainingOptions, train: Sequence[Document], dev: Sequence[Document], progress: Progress
) -> ModelInitialization:
    """Open the saved model, word vectors, language embeddings or backbone that `options` name.

    The first that is set is used. The result has its encoder factory, and `options.model` adjusted
    to it.
    """
    config = options.model
    if options.start:
        warm_start = WarmStart.open(options.start, config, train, progress)
        backbone = warm_start.saved_model.manifest.backbone
        assert backbone is not None
        return ModelInitialization(
            TransformerEncoderFactory(backbone), warm_start.config, warm_start
        )
    if config.vectors:
        factory = StaticEncoderFactory(config, [*train, *dev], progress)
        return ModelInitialization(factory, replace(config, vectors=factory.table.name))
    if config.languages:
        pretrained = load_language_embeddings(directory := Path(config.languages))
        config = replace(pretrained.apply_to_config(config), languages=directory.resolve().name)
        languages, document_languages = assign_languages(pretrained, train, progress)
        return ModelInitialization(
            TransformerEncoderFactory(pretrained.backbone),
            config,
            generator_directory=directory,
            languages=languages,
            document_languages=document_languages,
        )
    return ModelInitialization(TransformerEncoderFactory(pin_backbone(config.backbone)), config)


def _collect_labels(documents: Sequence[Document]) -> tuple[set[str], set[str]]:
    """Return the entity labels and the relation labels in `documents`."""
    return (
        {entity.label for document in documents for entity in document.entities or ()},
        {relation.label for document in documents for relation in document.relations or ()},
    )


def _validate_labels(
    entity_labels: Collection[str],
    relation_labels: Collection[str],
    options: TrainingOptions,
    dev: Sequence[Document] | None,
) -> None:
    """Raise DataError if the training labels cannot be used with `options` and `dev`.

    That is the case if `options.task` has no labels, a label in `options.symmetric` is not in
    `relation_labels`, or `dev` has none of the labels.
    """
    relation_labels = () if options.task == "entities" else relation_labels
    labels = {*relation_labels, *(() if options.task == "relations" else entity_labels)}
    if not labels:
        expected = "entities or relations" if options.task == "auto" else options.task
        raise DataError(f"The training data has no {expected} to learn from. Use annotated files.")
    if unknown_labels := set(options.symmetric).difference(relation_labels):
        raise DataError(
            f"Invalid symmetric label: the training data has no relation {min(unknown_labels)!r}. "
            "Check its spelling."
        )
    if dev is not None and labels.isdisjoint(set.union(*_collect_labels(dev))):
        raise DataError(
            "The dev data has none of the training data's labels, so it cannot select an epoch. "
            "Use dev data that is annotated like the training data."
        )
