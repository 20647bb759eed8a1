"""Construction of encoders and of joint models, either untrained or from a saved model."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch

from polyspan.config import (
    BackboneDescription,
    DataDescription,
    ModelConfig,
    ResolvedModelConfig,
    resolve_model_config,
)
from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.core.progress import Progress
from polyspan.core.schema import Schema
from polyspan.nn.context import BiLSTM, ContextLayer, ConvolutionLayer, IdentityLayer
from polyspan.nn.encoders.static import StaticEncoder
from polyspan.nn.encoders.student import StudentBlock, StudentEncoder
from polyspan.nn.encoders.transformer import TransformerEncoder
from polyspan.nn.heads import ENTITY_HEAD_CLASSES, RELATION_HEAD_CLASSES
from polyspan.nn.model import JointModel
from polyspan.nn.stored_weights import get_stored_names, load_weights
from polyspan.storage.backbone import Backbone
from polyspan.storage.manifest import LanguageSpec, SourceVectorsSpec
from polyspan.storage.saved_model import STUDENT_WEIGHTS_FILE, TUNED_PIECE_IDS_TENSOR, SavedModel
from polyspan.text.language_identification import canonicalize_language
from polyspan.text.subwords import SubwordTokenizer
from polyspan.vectors.embedding_store import cast_to_storage_dtype, get_table_path, store_table
from polyspan.vectors.file_formats import read_vectors
from polyspan.vectors.lookup import MultilingualEmbeddingTable, normalize_language_tag

_DEFAULT_LANGUAGE = "en"


class TransformerEncoderFactory:
    """The tokenizer of a pretrained `backbone`, and a builder of encoders on it."""

    vectors = None

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self.tokenizer = SubwordTokenizer(backbone.load_tokenizer(), backbone.encodes_spaces)

    @cached_property
    def _directory(self) -> Path:
        """The backbone's local directory, which is downloaded and verified on first access."""
        return self.backbone.fetch_directory()

    @cached_property
    def description(self) -> BackboneDescription:
        """The backbone's layer count, input limit and word-layer support.

        Raises ModelError if it is not a supported encoder.
        """
        # transformers takes seconds to import, and word vectors do not need it.
        from polyspan.nn.encoders.pretrained import describe_backbone

        return describe_backbone(self._directory, self.backbone.name)

    def resolve_config(self, config: ModelConfig) -> ResolvedModelConfig:
        """Return `config` with each None set to this backbone's default, without training data."""
        return resolve_model_config(config, self.description, DataDescription())

    def build_encoder(
        self,
        config: ResolvedModelConfig,
        languages: LanguageSpec | None = None,
        tuned_pieces: Sequence[int] = (),
    ) -> TransformerEncoder:
        """Load the backbone, and return it as an encoder with the untrained adapters of `config`.

        Generated adapters require `languages`. Full tuning requires `tuned_pieces`, the ids of the
        subword pieces whose embeddings are trained.
        """
        from polyspan.nn.encoders.pretrained import load_backbone

        backbone = load_backbone(self._directory, config)
        return TransformerEncoder(backbone, config, languages, tuned_pieces)

    def save_files(self, directory: Path) -> None:
        """Write nothing to the model's `directory`, because its manifest pins the backbone."""


class StaticEncoderFactory:
    """The word vectors of one source language, their tokenizer, and a builder of encoders."""

    backbone = description = None

    def __init__(
        self, config: ModelConfig, documents: Sequence[Document], progress: Progress
    ) -> None:
        """Read the file `config.vectors` in float16, and build its lookup table and tokenizer.

        The language is taken from `documents`. `config.normalise` scales the rows to unit length.
        """
        assert config.vectors is not None
        language = _find_source_language(documents, progress)
        table = read_vectors(Path(config.vectors), config.vector_words, progress)
        self.table = cast_to_storage_dtype(table.normalize_rows() if config.normalise else table)
        self.vectors = SourceVectorsSpec(language=language, space=self.table.space)
        self._embeddings = MultilingualEmbeddingTable(
            {language: self.table}, word_features=config.word_features
        )
        self.tokenizer = self._embeddings.source_tokenizer

    def build_encoder(self, config: ResolvedModelConfig) -> StaticEncoder:
        """Return an encoder that looks up the vectors, with `config.vector_noise` in training."""
        embeddings = self._embeddings
        return StaticEncoder(embeddings.__getitem__, embeddings.width, config.vector_noise)

    def save_files(self, directory: Path) -> None:
        """Write the source language's vectors into the model's `directory`."""
        store_table(directory, self.vectors.language, self.table)


EncoderFactory = TransformerEncoderFactory | StaticEncoderFactory


def build_model(
    encoder: TransformerEncoder | StaticEncoder, config: ResolvedModelConfig, schema: Schema
) -> JointModel:
    """Return a model of `encoder`, a new context layer for `config`, and new heads for `schema`.

    A head is None if `schema` has no labels for it.
    """
    context = _build_context_layer(encoder.width, config)
    entities = relations = None
    if schema.entity_labels:
        entities = ENTITY_HEAD_CLASSES[config.entity_head](context.width, schema, config)
    if schema.pair_classes:
        relations = RELATION_HEAD_CLASSES[config.relation_head](context.width, schema, config)
    return JointModel(
        encoder=encoder,
        context=context,
        entities=entities,
        relations=relations,
        dropout=config.dropout,
        shortcut=config.shortcut and config.context != "none",
    )


def restore_model(factory: TransformerEncoderFactory, saved_model: SavedModel) -> JointModel:
    """Load `saved_model` as a PyTorch model in evaluation mode, on the backbone of `factory`."""
    manifest, weights = saved_model.manifest, saved_model.load_weights()
    pieces = weights[TUNED_PIECE_IDS_TENSOR].tolist() if TUNED_PIECE_IDS_TENSOR in weights else []
    encoder = factory.build_encoder(manifest.config, manifest.languages, pieces)
    model = build_model(encoder, manifest.config, manifest.schema)
    load_weights(model, weights)
    return model.eval()


def restore_student(teacher: JointModel, saved_model: SavedModel) -> JointModel:
    """Load the student of `saved_model` in evaluation mode, on the embeddings of `teacher`."""
    student = saved_model.manifest.student
    assert student and isinstance(teacher.encoder, TransformerEncoder)
    weights = saved_model.load_weights(STUDENT_WEIGHTS_FILE)
    width, epsilon = teacher.encoder.width, teacher.encoder.backbone.config.layer_norm_eps
    blocks = []
    for index, head_count in enumerate(student.heads):
        inner_width = weights[f"encoder.blocks.{index}.output.weight"].shape[1]
        blocks.append(StudentBlock(width, inner_width, head_count, epsilon))
    positions = torch.empty(weights["encoder.positions"].shape)
    norm = torch.nn.LayerNorm(width, epsilon)
    model = teacher.copy_with_student(
        StudentEncoder(teacher.encoder.embed_pieces, positions, norm, blocks, teacher.width)
    )
    names = weights.keys() & get_stored_names(model).values()
    load_weights(model, {name: weights[name] for name in names})
    return model.eval()


def _build_context_layer(input_width: int, config: ModelConfig) -> ContextLayer:
    """Return a new BiLSTM, convolution or identity layer, as `config.context` selects."""
    if config.context == "bilstm":
        return BiLSTM(input_width, config.lstm_width)
    if config.context == "cnn":
        return ConvolutionLayer(input_width, config.cnn_width)
    return IdentityLayer(input_width)


def _find_source_language(documents: Sequence[Document], progress: Progress) -> str:
    """Return the code of the single language of `documents`, or "en" if they specify none.

    The code has no region subtag. Raise DataError if `documents` specify several languages.
    """
    tags = {
        normalize_language_tag(document.language) for document in documents if document.language
    }
    if len(codes := set(map(canonicalize_language, tags))) > 1:
        raise DataError(
            f"The data is in {' and '.join(sorted(codes))}, but word vectors cover one language. "
            "Train on one, and add the others to the model with `polyspan vectors map`."
        )
    if not tags:
        progress.note(f"The data specifies no language. Assuming {_DEFAULT_LANGUAGE}.")
    language = min(tags).partition("-")[0] if tags else _DEFAULT_LANGUAGE
    get_table_path(Path(), language)  # raises an error if `language` is not a language code
    return language
