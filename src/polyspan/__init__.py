"""Multilingual NER and relation extraction on a CPU, with zero-shot cross-lingual transfer."""

from polyspan.core.telemetry import disable_telemetry as _disable_telemetry

_disable_telemetry()  # first, as dependencies read their environment variables on import

from polyspan.api.documents import convert, extract, inspect, load, read, train, train_seeds
from polyspan.api.evaluation import compare, evaluate, evaluate_seeds, score
from polyspan.api.graph import build_graph, write_graph
from polyspan.api.serving import export, serve
from polyspan.api.transfer import adapt, align, plot_languages, read_languages, train_languages
from polyspan.api.vectors import (
    add_language,
    evaluate_vectors,
    map_vectors,
    read_vectors,
    sweep_dictionary,
    train_vectors,
    write_vectors,
)
from polyspan.config import (
    AdaptOptions,
    CbowOptions,
    LanguageOptions,
    MappingOptions,
    ModelConfig,
    ServerOptions,
    TrainingOptions,
    preset,
)
from polyspan.core.document import Document, Entity, Relation
from polyspan.core.document import register_html_renderer as _register_html_renderer
from polyspan.core.errors import (
    DataError,
    MappingError,
    MissingExtraError,
    ModelError,
    OptionError,
    OutputError,
    PolyspanError,
    TrainingError,
)
from polyspan.core.progress import Progress
from polyspan.core.skipped_annotations import Unusable
from polyspan.formats.jsonl import from_record, to_record
from polyspan.formats.options import ReadOptions
from polyspan.scoring.report import Report

__version__ = "0.2.0"


def _render_html(document: Document) -> str:
    """Return `document` as HTML for a notebook. The renderer is imported on first use."""
    from polyspan.rendering.html import render_fragment

    return render_fragment(document)


_register_html_renderer(_render_html)

__all__ = [
    "AdaptOptions",
    "CbowOptions",
    "DataError",
    "Document",
    "Entity",
    "LanguageOptions",
    "MappingError",
    "MappingOptions",
    "MissingExtraError",
    "ModelConfig",
    "ModelError",
    "OptionError",
    "OutputError",
    "PolyspanError",
    "Progress",
    "ReadOptions",
    "Relation",
    "Report",
    "ServerOptions",
    "TrainingError",
    "TrainingOptions",
    "Unusable",
    "adapt",
    "add_language",
    "align",
    "build_graph",
    "compare",
    "convert",
    "evaluate",
    "evaluate_seeds",
    "evaluate_vectors",
    "export",
    "extract",
    "from_record",
    "inspect",
    "load",
    "map_vectors",
    "plot_languages",
    "preset",
    "read",
    "read_languages",
    "read_vectors",
    "score",
    "serve",
    "sweep_dictionary",
    "to_record",
    "train",
    "train_languages",
    "train_seeds",
    "train_vectors",
    "write_graph",
    "write_vectors",
]
