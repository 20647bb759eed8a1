"""The files that a model's first load builds, so that later loads are fast and work offline."""

import mmap
import shutil
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyspan.config import Precision
from polyspan.core.document import Document
from polyspan.core.errors import ModelError
from polyspan.core.filesystem import WEIGHTS_FILE
from polyspan.core.progress import Progress
from polyspan.core.schema import Mention
from polyspan.decoding.pairs import iter_pair_groups
from polyspan.decoding.relations import RELATION_HEADS
from polyspan.engines.onnx.cache_directory import PREFIX_CHARS, TABLE_NAME, CacheDirectory
from polyspan.engines.onnx.embedding_table import (
    EmbeddingTableFile,
    LazyEmbeddingTable,
    write_embedding_table,
)
from polyspan.engines.onnx.engine import build_encoder_inputs, open_session
from polyspan.storage.backbone import (
    BACKBONE_WEIGHTS_FILE,
    Backbone,
    BackboneWeights,
    compute_file_sha256,
)
from polyspan.storage.saved_model import (
    ENCODER_GRAPH_FILE,
    RELATION_GRAPH_FILE,
    RELATION_NORM_TENSOR,
    STUDENT_GRAPH_FILE,
    STUDENT_WEIGHTS_FILE,
    SavedModel,
)
from polyspan.text.batches import stack_windows
from polyspan.text.passages import join_sentences
from polyspan.text.segmentation import segment_document
from polyspan.text.subwords import SubwordTokenizer
from polyspan.text.windows import WindowSplitter

_SHARED_WEIGHTS_NAME = "backbone.int8"
_PROBE_WIDTH = 64
# Reveals the encoder's outlier channels to the quantizer. Any typical text would serve.
_CALIBRATION_TEXT = (
    "On 3 May 2019, Anna Lind told the United Nations in Geneva that prices had risen by 4.5%. "
    "Die Firma aus Bremen eröffnet im Herbst ein zweites Werk, sagte ihr Sprecher (dpa). "
    "El museo de Sevilla cerrará durante las obras. Вчера в Казани открылась новая школа. "
    "他去年从南京搬到了成都。 وصل الوفد إلى تونس صباح اليوم. कल जयपुर में तेज़ बारिश हुई।"
)


class ModelCache:
    """Builds the runtime files of `saved_model` if missing or damaged, logging to `progress`."""

    def __init__(self, saved_model: SavedModel, progress: Progress) -> None:
        self._saved_model = saved_model
        self._progress = progress
        self._directory = CacheDirectory()

    def get_tokenizer_path(self) -> Path:
        """Return the path of the backbone's cached `tokenizer.json`, writing it if missing."""
        return self._get_file(
            "tokenizer.json",
            [self._backbone.sha256[name] for name in self._backbone.tokenizer_files],
            lambda temporary_path: temporary_path.write_text(
                self._backbone.load_tokenizer().to_str(), encoding="utf-8"
            ),
        )

    def get_embedding_table_file(self) -> EmbeddingTableFile:
        """Return the cached file of the backbone's embedding table, writing it if missing.

        The result also has a callback that rebuilds the file.
        """

        def write(temporary_path: Path) -> None:
            """Write the backbone's input embeddings to `temporary_path`, as a float16 table."""
            weights = self._backbone_weights
            write_embedding_table(temporary_path, weights[weights.table_name])

        sources = [self._backbone.sha256[BACKBONE_WEIGHTS_FILE]]
        rebuild = partial(self._build_file, TABLE_NAME, sources, write, is_damaged=True)
        return EmbeddingTableFile(self._get_file(TABLE_NAME, sources, write), rebuild)

    def get_graph_path(
        self,
        name: str,
        precision: Precision,
        language: str | None = None,
        *,
        unsigned: bool = False,
    ) -> Path:
        """Return the cached path of the graph `name` at `precision`, compiling it if missing.

        `language` selects the generated adapters, if the model has them. `unsigned` stores
        quantized weights as uint8.
        """
        needs_backbone = (
            name == ENCODER_GRAPH_FILE and self._saved_model.manifest.backbone is not None
        )

        def write(temporary_path: Path) -> None:
            """Compile the graph `name` with its weights, and write it to `temporary_path`."""
            from polyspan.engines.onnx.compilation import compile_graph

            build_sample = (
                self._build_relation_sample
                if name == RELATION_GRAPH_FILE
                else self._build_encoder_sample
            )
            backbone_weights = self._backbone_weights if needs_backbone else {}
            temporary_path.write_bytes(
                compile_graph(
                    self._saved_model.directory / name,
                    self._saved_model.load_graph_weights(name, language),
                    backbone_weights,
                    self._store_shared_weights,
                    int8_sample=build_sample() if precision == "int8" else None,
                    unsigned=unsigned,
                    half_vectors=name != RELATION_GRAPH_FILE and self._has_float16_table,
                )
            )

        sources = [self._backbone.sha256[BACKBONE_WEIGHTS_FILE]] if needs_backbone else []
        weights_file = STUDENT_WEIGHTS_FILE if name == STUDENT_GRAPH_FILE else WEIGHTS_FILE
        sources += self._saved_model.sha256[weights_file], self._saved_model.sha256[name]
        if languages := self._saved_model.manifest.languages:
            sources.append(str(languages.get_embedding_indices(language)))
        file_name = f"{'u' * unsigned}{precision}-{name}"
        shares_weights = needs_backbone and precision == "int8"
        return self._get_file(file_name, sources, write, shares_weights=shares_weights)

    def detect_int8_saturation(self) -> bool:
        """Return whether uint8 times int8 saturates on this CPU, as on x86 without VNNI.

        There, ONNX Runtime sums adjacent products in 16 bits. Running the worst case is
        conclusive, unlike a list of CPU flags.
        """

        def write(temporary_path: Path) -> None:
            """Write the ONNX graph of a uint8 times int8 product to `temporary_path`."""
            from polyspan.engines.onnx.compilation import compile_probe

            temporary_path.write_bytes(compile_probe(_PROBE_WIDTH))

        session = open_session(self._get_file("probe.onnx", [], write), threads=1)
        rows = np.full((_PROBE_WIDTH, _PROBE_WIDTH), 255, np.uint8)
        (products,) = session.run(None, {"rows": rows})
        return bool((products != 255 * 127 * _PROBE_WIDTH).any())

    def _store_shared_weights(self, path: Path) -> str:
        """Move the int8 weights file `path` into the cache, and return its name there."""
        return self._get_file(
            _SHARED_WEIGHTS_NAME, [compute_file_sha256(path)], partial(shutil.move, path)
        ).name

    def _build_encoder_sample(self) -> dict[str, NDArray[Any]]:
        """Return the encoder's calibration inputs: one unpadded window of typical text."""
        window_pieces = self._saved_model.manifest.config.window_pieces
        assert window_pieces is not None
        sentence = join_sentences(list(segment_document(Document(_CALIBRATION_TEXT))))
        splitter = WindowSplitter(SubwordTokenizer(self.get_tokenizer_path()), window_pieces)
        window = splitter(sentence)[0]
        inputs = build_encoder_inputs(
            stack_windows([window]), LazyEmbeddingTable(self.get_embedding_table_file())
        )
        return inputs | {"vectors": inputs["vectors"].astype(np.float32)}

    def _build_relation_sample(self) -> dict[str, NDArray[Any]]:
        """Return the relation head's calibration inputs: synthetic mentions on random states.

        The head normalizes its input states, so random states reveal the scales of its channels.
        """
        mentions = [Mention(start, start + 2, "") for start in range(1, 40, 7)]
        (group,) = iter_pair_groups(mentions, 40, self._saved_model.manifest.schema)
        shape = len(group.word_indices), len(self._saved_model.load_tensor(RELATION_NORM_TENSOR))
        states = np.random.default_rng(0).standard_normal(shape, np.float32)
        head_type = self._saved_model.manifest.config.relation_head
        assert head_type is not None
        return RELATION_HEADS[head_type].build_inputs(states, group)

    @property
    def _has_float16_table(self) -> bool:
        """Whether the input embeddings are float16: those of a backbone that is not fully tuned."""
        manifest = self._saved_model.manifest
        return manifest.backbone is not None and manifest.config.tuning != "full"

    @property
    def _backbone(self) -> Backbone:
        assert self._saved_model.manifest.backbone is not None
        return self._saved_model.manifest.backbone

    @cached_property
    def _backbone_weights(self) -> BackboneWeights:
        """The backbone's tensors. The first access fetches them, and logs a preparation notice."""
        path = self._backbone.fetch_file(BACKBONE_WEIGHTS_FILE)
        self._progress.note(f"Preparing the model in {self._directory.path}. This happens once.")
        return BackboneWeights(path)

    def _get_file(
        self,
        name: str,
        sources: list[str],
        write: Callable[[Path], object],
        *,
        shares_weights: bool = False,
    ) -> Path:
        """Return the locked, verified cache file `name` that was built from the hashes `sources`.

        If it is missing or damaged, `write` creates it. With `shares_weights`, the int8 weights
        file that it refers to must be intact too.
        """
        is_damaged = False
        for path in self._directory.list_candidates(name, sources):
            if not self._directory.acquire_file(path):
                is_damaged = True
            elif not shares_weights or self._acquire_shared_weights(path):
                return path
        return self._build_file(name, sources, write, is_damaged=is_damaged)

    def _build_file(
        self, name: str, sources: list[str], write: Callable[[Path], object], *, is_damaged: bool
    ) -> Path:
        """Add the file that `write` creates to the cache as `name` for `sources`; return its path.

        `is_damaged` logs a rebuild and overwrites the old file. Raise ModelError if writing fails.
        """
        directory = self._directory
        if is_damaged:
            self._progress.note(f"Rebuilding the damaged {name} in {directory.path}.")
        try:
            return directory.add_file(name, sources, write, overwrite=is_damaged)
        except OSError as error:
            raise ModelError(
                f"Cannot write {name} to the cache in {directory.path} "
                f"({error.strerror or error}). Set POLYSPAN_CACHE to a directory that is writable "
                "and has 1 GB free."
            ) from None

    def _acquire_shared_weights(self, graph_path: Path) -> bool:
        """Lock and verify the int8 weights file that the graph at `graph_path` refers to.

        Return False if it is missing or damaged, and True if it is intact or the graph refers to
        none.
        """
        suffix = f"-{_SHARED_WEIGHTS_NAME}".encode()
        with (
            graph_path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            offset = content.find(suffix)
            name = content[offset - PREFIX_CHARS : offset] + suffix
        return offset < 0 or self._directory.acquire_file(graph_path.with_name(name.decode()))
