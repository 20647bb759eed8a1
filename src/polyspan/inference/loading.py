"""Loads a model directory as an extractor that runs on ONNX Runtime."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args
from weakref import WeakValueDictionary

from polyspan.config import Precision
from polyspan.core.document import Document
from polyspan.core.errors import OptionError
from polyspan.core.progress import Progress
from polyspan.core.threads import count_cores
from polyspan.decoding.relations import RELATION_HEADS
from polyspan.engines.onnx.cache import ModelCache
from polyspan.engines.onnx.embedding_table import (
    EmbeddingTable,
    FineTunedEmbeddingTable,
    LazyEmbeddingTable,
)
from polyspan.engines.onnx.engine import OnnxEngine
from polyspan.engines.protocol import EncoderKey
from polyspan.inference.extractor import Extractor
from polyspan.inference.routing import StudentRouter
from polyspan.storage.backbone import load_tokenizer
from polyspan.storage.saved_model import (
    BUILTIN_MODEL_DIRECTORY,
    EMBEDDING_DELTAS_TENSOR,
    ENCODER_GRAPH_FILE,
    RELATION_GRAPH_FILE,
    STUDENT_ENCODER_KEY,
    STUDENT_GRAPH_FILE,
    TUNED_PIECE_IDS_TENSOR,
    SavedModel,
    get_model_name,
    load_saved_model,
)
from polyspan.text.subwords import SubwordTokenizer, Tokenizer
from polyspan.vectors.embedding_store import open_tables
from polyspan.vectors.lookup import MultilingualEmbeddingTable
from polyspan.vectors.table import Vectors

_shared_objects: WeakValueDictionary[tuple[object, ...], Any] = WeakValueDictionary()


def load_extractor(
    model_directory: Path,
    precision: Precision = "int8",
    threads: int | None = None,
    progress: Progress | None = None,
    languages: Mapping[str, Vectors] | None = None,
) -> Extractor:
    """Load the model in `model_directory` to run on ONNX Runtime at `precision` on `threads`.

    `progress` is told when the cache is built. `languages` holds mapped word vectors by language
    code, which extend or replace those of a word-vector model.
    """
    if precision not in get_args(Precision):
        raise OptionError(
            f"Invalid precision={precision!r}. Expected {' or '.join(get_args(Precision))}."
        )
    if threads is not None and threads < 1:
        raise OptionError(f"Invalid threads={threads}. Expected at least 1.")
    saved_model = load_saved_model(model_directory)
    manifest = saved_model.manifest
    cache = ModelCache(saved_model, progress or Progress())
    identity: list[object] = [saved_model.identity, precision]
    relation_head = RELATION_HEADS[manifest.config.relation_head]
    uses_int8 = precision == "int8" and (relation_head.is_quantized or not manifest.vectors)
    unsigned = uses_int8 and cache.detect_int8_saturation()

    def get_graph_path(file_name: str, is_quantized: bool, language: str | None = None) -> Path:
        """Return the compiled ONNX graph `file_name`: at `precision` if `is_quantized`.

        Otherwise it is float32. `language` selects generated adapters. A cache miss compiles it.
        """
        if is_quantized:
            return cache.get_graph_path(file_name, precision, language, unsigned=unsigned)
        return cache.get_graph_path(file_name, "float32")

    def get_encoder_path(encoder_key: EncoderKey) -> Path:
        """Return the compiled ONNX graph of the student, a language or the default encoder."""
        if encoder_key == STUDENT_ENCODER_KEY:
            return get_graph_path(STUDENT_GRAPH_FILE, True)
        return get_graph_path(ENCODER_GRAPH_FILE, not manifest.vectors, encoder_key)

    table: EmbeddingTable
    get_tokenizer: Callable[[Document], Tokenizer]
    if manifest.vectors:
        vector_tables = open_tables(model_directory, manifest.vectors) | dict(languages or {})
        table = word_table = MultilingualEmbeddingTable(
            vector_tables, word_features=manifest.config.word_features
        )
        get_tokenizer = word_table.get_tokenizer
        identity += (
            [code, len(vectors), *vectors.native_space.fingerprint]
            for code, vectors in vector_tables.items()
        )
    else:
        table, tokenizer = _open_backbone_files(saved_model, cache)
        get_tokenizer = make_tokenizer_getter(tokenizer)
    # Compile the graphs now, except that each language's is compiled for its first document.
    if not manifest.languages:
        get_encoder_path(None)
    if manifest.student:
        get_encoder_path(STUDENT_ENCODER_KEY)
    relation_graph_path = None
    if manifest.schema.pair_classes:
        relation_graph_path = get_graph_path(RELATION_GRAPH_FILE, relation_head.is_quantized)
    engine = OnnxEngine(
        table=table,
        get_encoder_path=get_encoder_path,
        load_tensor=saved_model.load_tensor,
        relation_graph_path=relation_graph_path,
        build_relation_inputs=relation_head.build_inputs,
        threads=threads or count_cores(),
    )
    name, router = get_model_name(model_directory), StudentRouter.from_saved_model(saved_model)
    return Extractor(manifest, get_tokenizer, engine, json.dumps(identity), progress, name, router)


def make_tokenizer_getter(tokenizer: Tokenizer) -> Callable[[Document], Tokenizer]:
    """Return a function that gives `tokenizer` for any document."""
    return lambda document: tokenizer


def load_subword_tokenizer(backbone: str | None) -> tuple[str, SubwordTokenizer]:
    """Return the name and the tokenizer of `backbone`, or of the built-in model's if it is None."""
    if backbone:
        return backbone, SubwordTokenizer(load_tokenizer(backbone))
    saved_model = load_saved_model(BUILTIN_MODEL_DIRECTORY)
    tokenizer_path = ModelCache(saved_model, Progress()).get_tokenizer_path()
    return saved_model.manifest.config.backbone, SubwordTokenizer(tokenizer_path)


def _open_backbone_files(
    saved_model: SavedModel, cache: ModelCache
) -> tuple[EmbeddingTable, SubwordTokenizer]:
    """Return the piece embedding table and the tokenizer of `saved_model`, from `cache`.

    After full fine-tuning, the table includes the model's embedding deltas.
    """
    manifest = saved_model.manifest
    assert manifest.backbone is not None
    table: EmbeddingTable = _open_shared(LazyEmbeddingTable, cache.get_embedding_table_file())
    if manifest.config.tuning == "full":
        piece_ids = saved_model.load_tensor(TUNED_PIECE_IDS_TENSOR)
        deltas = saved_model.load_tensor(EMBEDDING_DELTAS_TENSOR)
        table = FineTunedEmbeddingTable(table, piece_ids, deltas)
    encodes_spaces = manifest.backbone.encodes_spaces
    return table, _open_shared(SubwordTokenizer, cache.get_tokenizer_path(), encodes_spaces)


def _open_shared[Shared](create: Callable[..., Shared], *arguments: object) -> Shared:
    """Return `create(*arguments)`, or the object that is still alive from equal `arguments`.

    Loaded models with the same backbone thus share its tokenizer and embedding table.
    """
    shared: Shared = _shared_objects.get(arguments) or _shared_objects.setdefault(
        arguments, create(*arguments)
    )
    return shared
