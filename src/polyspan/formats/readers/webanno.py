"""WebAnno TSV 3, which INCEpTION exports. A file is one document, and offsets count UTF-16."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

from polyspan.core.document import Document, Span
from polyspan.core.errors import DataError
from polyspan.core.limits import MAX_DOCUMENT_CHARS
from polyspan.core.skipped_annotations import Unusable
from polyspan.formats.document_builder import (
    DocumentBuilder,
    DocumentOrError,
    RawEntity,
    RawRelation,
    try_build_document,
)
from polyspan.formats.input_stream import strip_compression_suffix
from polyspan.formats.offsets import ASTRAL_PATTERN, OffsetMapper, get_gap_filler
from polyspan.formats.tokenized_text import is_split_into_characters

_FORMAT_PREFIX = "#FORMAT=WebAnno TSV"
_HEADERLESS_START = re.compile(r"(#Text=[^\r\n]*[\r\n]+)+\d+-\d+\t\d+-\d+\t")
_LAYER = re.compile(r"#T_(SP|CH|RL)=(.+)")
_ROW = re.compile(r"(\d+-\d+(?:\.\d+)?)\t(\d{1,10})-(\d{1,10})\t([^\t]*)(?:\t(.*))?")
_STACKED_VALUE = re.compile(r"(?:\\.|[^\\|])+")
_DISAMBIGUATION_ID = re.compile(r"((?:\\.|[^\\])*)\[(\d+)\]")
_RELATION_SOURCE = re.compile(r"([\d.-]+)(?:\[(\d+)_(\d+)\])?")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_CONTROL_CHARACTERS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "b": "\b"}
_LABEL_FEATURE = re.compile(r"(?:value|label|type|tag|category|class)s?$", re.IGNORECASE)
_NON_LABEL_FEATURES = ("", "identifier", "comment", "note")
# DKPro's other built-in layers hold parts of speech, lemmas, dependencies and the like.
_LINGUISTIC_LAYER = re.compile(r"(?:de\.tudarmstadt\.ukp|org)\.dkpro\.core\.api\.(?!ner\.)")


@dataclass(frozen=True, slots=True)
class _Layer:
    """A layer that the header declares."""

    kind: str  # SP for spans, CH for chains, RL for relations
    name: str
    features: list[str]  # one for each of the layer's columns
    first_column: int
    label_index: int | None  # into `features`; None where the layer's name is the label
    is_read: bool

    @property
    def short_name(self) -> str:
        """The layer's name without its Java package."""
        return self.name.rpartition(".")[2]


def is_webanno(head_text: str) -> bool:
    """Return whether `head_text`, the start of a file, is WebAnno TSV."""
    head_text = head_text.lstrip()
    return head_text.startswith(_FORMAT_PREFIX) or bool(_HEADERLESS_START.match(head_text))


def parse_webanno(
    lines: Iterable[tuple[int, str | DataError]], path: Path
) -> Iterator[DocumentOrError]:
    """Yield the documents in the numbered `lines` of `path`.

    A document starts at a `#FORMAT` header and, in merged files, where the offsets go backwards.
    """
    parser: _DocumentParser | None = None
    for line_number, line in lines:
        if isinstance(line, DataError):
            raise line
        line, location = line.lstrip("\ufeff").rstrip("\r\n"), f"{path}:{line_number}"
        if line.lstrip().startswith(f"{_FORMAT_PREFIX} 3"):
            if parser:
                yield try_build_document(parser.location, parser.build_document)
            parser = _DocumentParser(location, strip_compression_suffix(path).stem)
        elif parser:
            if next_parser := parser.split_before(line, location):
                yield try_build_document(parser.location, parser.build_document)
                parser = next_parser
            parser.add_line(line, location)
        elif line.strip():
            raise DataError(
                f"{location}: expected the header '{_FORMAT_PREFIX} 3.3', which declares the "
                f"columns, and found {line!r:.60}. Export as WebAnno TSV v3, and keep the header."
            )
    if parser:
        yield try_build_document(parser.location, parser.build_document)


class _DocumentParser:
    """Accumulates the text and the annotations of one document, a line at a time."""

    def __init__(self, location: str, document_id: str) -> None:
        """Start the empty document `document_id`, whose first line is at `location`."""
        self.location = location
        self._document_id = document_id
        self._layers: list[_Layer] = []
        self._column_count = 0
        self._pending_lines: list[str] = []  # the `#Text=` lines of the next sentence
        self._text_parts: list[str] = []
        self._sentences: list[Span] = []
        self._words: list[Span] = []
        self._sentence_text = ""
        self._utf16_start = self._utf16_end = 0  # of the sentence, and of its last token
        self._map_offsets = OffsetMapper("", "")
        self._token_start = self._token_end = 0  # in the current sentence
        self._entities: list[RawEntity] = []
        # For each disambiguation ID, its entity's index and the token count at its last row.
        self._open_spans: dict[Hashable, tuple[int, int]] = {}
        self._relations: list[RawRelation] = []
        self._skipped_row_counts: Counter[str] = Counter()

    def split_before(self, line: str, location: str) -> _DocumentParser | None:
        """Return a parser for the next document if the token `line` starts one, or else None.

        It does if it starts a sentence and its offset goes backwards. The new parser, at
        `location`, shares the layers and takes over the pending sentence text.
        """
        row = _ROW.fullmatch(line.lstrip()) if self._pending_lines else None
        if not row or int(row[2]) >= self._utf16_end:
            return None
        parser = _DocumentParser(location, self._document_id)
        parser._layers, parser._column_count = self._layers, self._column_count
        parser._pending_lines, self._pending_lines = self._pending_lines, []
        return parser

    def add_line(self, line: str, location: str) -> None:
        """Add a WebAnno `line` to the document: sentence text, a layer declaration or a token row.

        Blank lines and other comments are ignored. Raise DataError, at `location`, for anything
        else.
        """
        if line.startswith("#Text="):
            self._pending_lines.append(_unescape(line.removeprefix("#Text=")))
        elif match := _LAYER.fullmatch(line.strip()):
            self._layers.append(_parse_layer(match[1], match[2], self._column_count))
            self._column_count += len(self._layers[-1].features)
        elif match := _ROW.fullmatch(line.lstrip()):
            self._add_row(match, location)
        elif line.strip() and not line.startswith("#"):
            raise DataError(
                f"{location}: expected a token ID, offsets and a token, separated by tabs, and "
                f"found {line!r:.80}. Export the document again."
            )

    def build_document(self) -> Document:
        """Return the document. `entities` or `relations` is None if no layer declares them."""
        if self._pending_lines:
            raise DataError("the last sentence has no token rows. Export the document again.")
        text = "".join(self._text_parts)
        kinds = {layer.kind for layer in self._layers if layer.is_read}
        unusable = [
            Unusable("other", "linguistic, chain or slot layers", name, detail=f"{row_count} rows")
            for name, row_count in self._skipped_row_counts.items()
        ]
        has_words = not is_split_into_characters([text[start:end] for start, end in self._words])
        return DocumentBuilder(
            text,
            self._entities if "SP" in kinds else None,
            self._relations if "RL" in kinds else None,
            unusable,
        ).build_document(
            id=self._document_id,
            words=(self._words or None) if has_words else None,
            sentences=[(start, end) for start, end in self._sentences if start < end] or None,
        )

    def _add_row(self, row: re.Match[str], location: str) -> None:
        """Add the token of the matched WebAnno `row`, and the entities and relations in its cells.

        It starts the pending sentence, if any. Annotations of unsupported layers are only counted.
        Raise DataError, at `location`, for a wrong column count.
        """
        unit_id, utf16_span = row[1], (int(row[2]), int(row[3]))
        if self._pending_lines:
            self._start_sentence(utf16_span[0], location)
        span = self._locate_token(row[4], utf16_span, "." in unit_id, location)
        cells = [cell.strip(" ") for cell in (row[5] or "").rstrip("\t ").split("\t")]
        if self._layers and (len(cells) != self._column_count or not cells[0]):
            raise DataError(
                f"{location}: expected {self._column_count} annotation columns, as the header "
                f"declares, and found {row[5] or ''!r:.80}. Export the document again."
            )
        for layer in self._layers:
            layer_cells = cells[layer.first_column : layer.first_column + len(layer.features)]
            if all(cell == "_" for cell in layer_cells):
                continue
            if not layer.is_read:
                self._skipped_row_counts[layer.short_name] += 1
                continue
            for values in zip_longest(*map(_STACKED_VALUE.findall, layer_cells), fillvalue="*"):
                if layer.kind == "SP":
                    self._add_span(layer, values, unit_id, span, location)
                else:
                    self._add_relation(layer, values, unit_id, location)

    def _start_sentence(self, utf16_start: int, location: str) -> None:
        """Append the pending `#Text=` lines to the text, and make them the current sentence.

        Newlines fill the gap up to `utf16_start`, its offset in the original text. Raise DataError,
        at `location`, past the size limit.
        """
        text, self._pending_lines = "\n".join(self._pending_lines).rstrip(" \t"), []
        gap = get_gap_filler(utf16_start - self._utf16_end)
        start = (self._sentences[-1][1] if self._sentences else 0) + len(gap)
        if start + len(text) > MAX_DOCUMENT_CHARS:
            raise DataError(
                f"{location}: the document exceeds the limit of {MAX_DOCUMENT_CHARS:,} "
                "characters. Divide it."
            )
        self._text_parts += (gap, text)
        self._sentences.append((start, start + len(text)))
        self._sentence_text, self._token_start, self._token_end = text, 0, 0
        self._utf16_start = utf16_start
        self._map_offsets = OffsetMapper(text, ASTRAL_PATTERN)

    def _locate_token(self, form: str, utf16_span: Span, is_subtoken: bool, location: str) -> Span:
        """Return the span in the document of `form`, a token of the current sentence.

        It is at `utf16_span`, or else is searched for. Unless `is_subtoken`, it is recorded as the
        next word. Raise DataError, at `location`, if the sentence lacks it.
        """
        start, end = self._map_offsets(*(offset - self._utf16_start for offset in utf16_span))
        search_start = self._token_start if is_subtoken else self._token_end
        forms = (_unescape(form), form)  # only some versions escape this column
        if start < search_start or self._sentence_text[start:end] not in forms:
            # Other programs write this format with offsets in code points.
            matches = [(self._sentence_text.find(f, search_start), len(f)) for f in forms]
            start, length = min((m for m in matches if m[0] >= 0), default=(-1, 0))
            end = start + length
        if start < 0 or not self._sentences:
            raise DataError(
                f"{location}: the token {form!r:.60} is not in the '#Text=' line before it. "
                "Export the document again."
            )
        span = self._sentences[-1][0] + start, self._sentences[-1][0] + end
        if not is_subtoken and start < end:
            self._token_start, self._token_end, self._utf16_end = start, end, utf16_span[1]
            self._words.append(span)
        return span

    def _add_span(
        self, layer: _Layer, values: tuple[str, ...], unit_id: str, span: Span, location: str
    ) -> None:
        """Add an entity of `layer` at `span`, with its label and extras from the feature `values`.

        If the previous token has an annotation with the same ID, extend that entity instead.
        `unit_id`, the token's ID, is the key of an annotation without an ID.
        """
        features, annotation_ids = {}, []
        for index, (name, value) in enumerate(zip(layer.features, values, strict=True)):
            if _is_slot_column(layer.features, index):
                if name.startswith("ROLE_") and not value.startswith("_"):
                    self._skipped_row_counts[f"{layer.short_name} slots"] += 1
                continue
            if match := _DISAMBIGUATION_ID.fullmatch(value):
                value = match[1]
                annotation_ids.append(match[2])
            if value not in ("*", "_"):
                features[name] = _unescape(value)
        key = layer.name, annotation_ids[0] if annotation_ids else unit_id
        label = layer.short_name
        if layer.label_index is not None:
            name = layer.features[layer.label_index]
            if features.get(name) not in ("true", "false"):  # a flag is not a label
                label = features.pop(name, "")
        # Merged files reuse IDs, so a span continues only from the previous token.
        index, token_count = self._open_spans.get(key, (0, -2))
        if token_count >= len(self._words) - 1:
            entity = self._entities[index]
            self._entities[index] = replace(entity, end=max(entity.end, span[1]))
        else:
            index = len(self._entities)
            entity = RawEntity(key, *span, label, extra=features, source_location=location)
            self._entities.append(entity)
        if annotation_ids:
            self._open_spans[key] = index, len(self._words)

    def _add_relation(
        self, layer: _Layer, values: tuple[str, ...], unit_id: str, location: str
    ) -> None:
        """Add a relation of `layer`, whose tail is the entity at the token `unit_id`.

        The last of the feature `values` names its head. Raise DataError, at `location`, if that is
        malformed.
        """
        if not (source := _RELATION_SOURCE.fullmatch(values[-1])):
            raise DataError(
                f"{location}: expected a relation's source, such as 1-3 or 1-3[2_0], and found "
                f"{values[-1]!r:.60}. Export the document again."
            )
        base_layer = layer.features[-1].removeprefix("BT_")
        head, tail = (
            (base_layer, fallback_id if annotation_id in (None, "0") else annotation_id)
            for annotation_id, fallback_id in ((source[2], source[1]), (source[3], unit_id))
        )
        label = "*" if layer.label_index is None else values[layer.label_index]
        if match := _DISAMBIGUATION_ID.fullmatch(label):
            label = match[1]
        label = layer.short_name if label in ("*", "_") else _unescape(label)
        self._relations.append(RawRelation(head, tail, label, source_location=location))


def _parse_layer(kind: str, declaration: str, first_column: int) -> _Layer:
    """Parse a WebAnno layer's `declaration`, "name|feature|...", and choose its label feature.

    `kind` is SP, CH or RL, and its cells start at `first_column`. Chain and linguistic layers are
    marked as not read.
    """
    name, _, feature_list = declaration.partition("|")
    features = feature_list.split("|")  # a layer without features has one placeholder column
    candidates = [
        index
        for index, feature in enumerate(features)
        if feature not in _NON_LABEL_FEATURES
        and not feature.startswith("BT_")
        and not _is_slot_column(features, index)
    ]
    label_index = min(
        candidates,
        key=lambda i: (
            features[i] not in ("value", "label"),
            not _LABEL_FEATURE.search(features[i]),
        ),
        default=None,
    )
    base_layer = features[-1].removeprefix("BT_") if kind == "RL" else name
    is_read = kind != "CH" and not any(map(_LINGUISTIC_LAYER.match, (name, base_layer)))
    return _Layer(kind, name, features, first_column, label_index, is_read)


def _is_slot_column(features: list[str], index: int) -> bool:
    """Return whether `features[index]` is a slot's role, or the target column that follows it."""
    return any(name.startswith("ROLE_") for name in features[max(0, index - 1) : index + 1])


def _unescape(value: str) -> str:
    """Return `value` with WebAnno's backslash escapes replaced by their characters."""
    if "\\" not in value:
        return value
    return _ESCAPE.sub(lambda match: _CONTROL_CHARACTERS.get(match[1], match[1]), value)
