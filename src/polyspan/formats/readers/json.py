"""The records of a JSON file: JSON Lines, an array, or consecutive pretty-printed objects."""

import json
import re
from collections.abc import Iterator
from typing import Any

from polyspan.core.errors import DataError
from polyspan.core.limits import MAX_LINE_CHARS
from polyspan.formats.input_stream import InputStream, has_undecodable_bytes
from polyspan.formats.readers.spacy_json import convert_example_pair

LocatedRecord = tuple[str, dict[str, Any]]

_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_ARRAY = re.compile(r"\s*\[")
_SPANS_LINES = re.compile(r'\s*\{\s*?[\r\n]\s*"|\s*\{[^\r\n]*[,\[{][ \t]*[\r\n]+[ \t]+["{]')
# spaCy's examples are [text, annotations] pairs, in one array or one on each line.
_PAIR = re.compile(r'\s*(?P<array>\[\s*)?\[\s*"(?:[^"\\]|\\.)*+"\s*,\s*\{')
# A BioC collection, PubTator3's response and NER Annotator's export hold records in one field.
_COLLECTION = re.compile(
    r'\s*(\[\s*)?\{\s*(?="(source|date|key|infons|version|bioctype|documents|PubTator3|classes)")'
    r'((?!"text"\s*:).)*?'
    r'("(documents|PubTator3)"\s*:\s*\[\s*\{((?!"text"\s*:).){0,5000}?"passages"\s*:\s*\[\s*\{'
    r'|"annotations"\s*:\s*\[[\s,nul]*\[\s*"([^"\\]|\\.)*+"\s*,\s*\{\s*"entities")',
    re.DOTALL,
)
_COLLECTION_FIELDS = ("documents", "PubTator3", "annotations")
_CODE_FENCE = re.compile(r"\A\s*```\w*")  # language models write JSON inside one
_GAP = re.compile(r"(?:[\s,\ufeff]+|```\w*)*")
_CHUNK_CHARS = 1 << 20
# Python and pandas write a missing value as NaN, which JSON does not have.
_DECODER = json.JSONDecoder(parse_constant=lambda name: None)
_REMEDY = 'Give each record as an object, such as {"text": "..."}.'


def is_json(head_text: str) -> bool:
    """Return whether `head_text`, a file's first characters, begins with a JSON record.

    The first line may be invalid if the following lines begin with records.
    """
    if _PAIR.match(head_text):
        return True
    following = head_text.splitlines()[1:4]
    return bool(_START.match(head_text) or (following and all(map(_START.match, following))))


def read_json_records(source: InputStream) -> Iterator[LocatedRecord | DataError]:
    """Yield each record of `source` with its location, or the error of an invalid record."""
    head_text = _CODE_FENCE.sub("", source.head_text)
    if _COLLECTION.match(head_text):
        yield from _read_collections(source)
        return
    is_array = bool(_ARRAY.match(head_text)) and (source.suffix != ".jsonl" or is_json(head_text))
    if pair := _PAIR.match(head_text):
        is_array = bool(pair["array"])
    if is_array or _SPANS_LINES.match(head_text):
        yield from _read_values(source)
        return
    for line_number, line in source.iter_lines(source.unicode_encoding):
        if isinstance(line, DataError):
            yield line
        elif line := _CODE_FENCE.sub("", line.lstrip("\ufeff")).rstrip():  # joined files have BOMs
            try:
                yield _build_located_record(f"{source.path}:{line_number}", _DECODER.decode(line))
            except (ValueError, RecursionError) as error:
                yield _build_json_error(f"{source.path}:{line_number}", error)


def _read_values(source: InputStream) -> Iterator[LocatedRecord | DataError]:
    """Yield (location, record) or an error for each value in the JSON file `source`, lazily.

    The file has arrays of records or consecutive objects. Invalid syntax raises DataError.
    """
    buffer = _JsonBuffer(source)
    is_in_array, record_count = False, 0
    while (character := buffer.skip_separators()) or is_in_array:
        if character == ("]" if is_in_array else "["):  # concatenated files have several arrays
            buffer.consume(buffer.offset + 1)
            is_in_array = not is_in_array
            continue
        record_count += 1
        yield _decode_record(buffer, source, record_count)


def _read_collections(source: InputStream) -> Iterator[LocatedRecord | DataError]:
    """Yield (location, record) or an error for each record nested in the JSON `source`, lazily.

    The records are in the "documents", "PubTator3" or "annotations" array of each top-level object.
    """
    buffer, record_count = _JsonBuffer(source), 0
    while character := buffer.skip_separators():
        if character in "[]{}":
            buffer.consume(buffer.offset + 1)
            continue
        field_name, _ = buffer.decode_value()
        if buffer.skip_separators() == ":":
            buffer.consume(buffer.offset + 1)
        if buffer.skip_separators() != "[" or field_name not in _COLLECTION_FIELDS:
            buffer.decode_value()
            continue
        buffer.consume(buffer.offset + 1)
        while (character := buffer.skip_separators()) != "]":
            record_count += 1
            if character == "n":  # NER Annotator writes null for a skipped text
                buffer.decode_value()
            else:
                yield _decode_record(buffer, source, record_count)


def _decode_record(
    buffer: _JsonBuffer, source: InputStream, record_number: int
) -> LocatedRecord | DataError:
    """Consume the next JSON value of `buffer`, and return (location, record).

    The location has the path of `source`, the line and `record_number`. An error is returned if the
    value has invalid bytes or is not a record.
    """
    line_number = buffer.line_number
    value, raw_text = buffer.decode_value()
    if has_undecodable_bytes(raw_text):
        return source.build_decode_error(line_number, source.unicode_encoding)
    return _build_located_record(f"{source.path}:{line_number} (record {record_number})", value)


class _JsonBuffer:
    """A sliding window over the text of `source`, which grows until it holds a whole value."""

    def __init__(self, source: InputStream) -> None:
        """Open `source` as Unicode text, with an empty window at line 1."""
        self._source = source
        self._stream = source.open_text(source.unicode_encoding)
        self._text = ""
        self._column_offset = 0  # characters of the window's first line that were discarded
        self.offset = 0
        self.line_number = 1

    def consume(self, end: int) -> None:
        """Advance `offset` to `end`, and add the newlines in between to `line_number`."""
        self.line_number += self._text.count("\n", self.offset, end)
        self.offset = end

    def skip_separators(self) -> str:
        """Consume whitespace, commas, byte order marks and Markdown code fences.

        Return the next character without consuming it, or "" at the end.
        """
        while gap := _GAP.match(self._text, self.offset):
            self.consume(gap.end())
            if self.offset < len(self._text) or not self._read_chunk():
                break
        return self._text[self.offset : self.offset + 1]

    def decode_value(self) -> tuple[object, str]:
        """Consume the JSON value at `offset`, and return it with its text, or raise DataError."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self.offset)
            except (ValueError, RecursionError) as error:
                if isinstance(error, json.JSONDecodeError) and self._read_chunk():
                    continue
                raise self._build_error(error) from None
            raw_text = self._text[self.offset : end]
            self.consume(end)
            return value, raw_text

    def _read_chunk(self) -> bool:
        """Discard the consumed text and extend the window. Return whether it grew."""
        pending_count = len(self._text) - self.offset
        size = min(max(_CHUNK_CHARS, pending_count), MAX_LINE_CHARS - pending_count)
        try:
            chunk = self._stream.read(size)
        except UnicodeDecodeError:
            encoding = self._source.unicode_encoding
            raise self._source.build_decode_error(self.line_number, encoding) from None
        if chunk:
            line_start = self._text.rfind("\n", 0, self.offset) + 1
            self._column_offset = (
                self.offset - line_start + (0 if line_start else self._column_offset)
            )
            self._text, self.offset = self._text[self.offset :] + chunk, 0
        return bool(chunk)

    def _build_error(self, error: Exception) -> DataError:
        """Return a DataError for the JSON decoder's `error`, with the file's line and column."""
        line_number, remedy = self.line_number, "The rest was not read."
        if isinstance(error, json.JSONDecodeError):
            line_number += self._text.count("\n", self.offset, error.pos)
            error.colno += self._column_offset if error.lineno == 1 else 0
        if len(self._text) - self.offset >= MAX_LINE_CHARS:
            remedy = f"A record may have at most {MAX_LINE_CHARS:,} characters. {remedy}"
        return DataError(
            f"{_build_json_error(f'{self._source.path}:{line_number}', error)} {remedy}"
        )


def _build_located_record(source_location: str, value: object) -> LocatedRecord | DataError:
    """Return (`source_location`, `value`), or a DataError if `value` is not a JSON object.

    spaCy's `[text, annotations]` pair is first converted to an object.
    """
    if isinstance(value, list):
        value = convert_example_pair(value)
    if not isinstance(value, dict):
        return DataError(f"{source_location}: this is not a JSON object. {_REMEDY}")
    return source_location, value


def _build_json_error(source_location: str, error: Exception) -> DataError:
    """Return a DataError at `source_location` for the JSON decoder's `error`."""
    if isinstance(error, json.JSONDecodeError):
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        return DataError(f"{source_location}: this is not JSON ({cause}). {_REMEDY}")
    return DataError(f"{source_location}: a value is too long or nested too deeply. {_REMEDY}")
