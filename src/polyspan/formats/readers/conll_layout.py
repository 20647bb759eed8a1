"""The lines of a CoNLL file as blocks of rows, and the inference of which column holds what."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from polyspan.core.errors import DataError

TAG_PATTERN = re.compile(r"O|[BIESLUM]-\S.*")
DOCUMENT_START = "-DOCSTART-"
MISC_TAG_PATTERN = re.compile(
    r"(?:^|\|)(?:(?i:ne|ner|name|ner_?tag)=([^|]*)|(O|[BI]-[^|=]+)(?=\||$))"
)
"""An entity tag in CoNLL-U's MISC column, as an attribute or bare."""
NON_WORD_ID_PATTERN = re.compile(r"(\d{1,9})([-.])(\d{1,9})")
"""The ID of a CoNLL-U multiword token (`3-4`) or empty node (`3.1`)."""

# CoNLL-2003 has phrase chunks in IOB tags too, in the column before the entities.
_CHUNK_TAG = re.compile(r"[BI]-(NP|VP|PP|NC|VC|PC)")
_METADATA = re.compile(
    r"# ?(?P<key>\w[\w .:-]{0,80}?) =(?: (?P<value>.*))?|# ?(?P<bare>newdoc|newpar)"
)
_FIRST_ID = re.compile(r"[01](?:[-.]\d+)?")
_TAG_COLUMN_NAME = re.compile(r"(?:\w+:)?(?:NE|NER|NER_?TAGS?|NAMED_?ENTITY)", re.IGNORECASE)
_LINK_OR_SCORE = re.compile(r"Q\d+|[\d.]*\.\d+|\S*[/_]\S*|-+")
_CONLLU_COLUMN_COUNT = 10
_MAX_BLOCK_ROWS = 20_000
_MAX_LABEL_SUFFIXES = 100

Row = tuple[int, list[str], bool]
"""The line number, the cells, and whether the delimiter is a space."""


@dataclass(slots=True)
class Block:
    """The lines between two blank lines. A very long run of lines is several blocks."""

    rows: list[Row] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)  # "newdoc" where a document starts
    error: DataError | None = None  # of the first line that could not be decoded
    is_continuation: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    """The column indices of a file."""

    column_count: int
    token_column: int
    tag_column: int | None  # None if the tags are in MISC, or absent
    misc_column: int | None = None
    has_ids: bool = False  # the first column numbers the words
    is_conllu: bool = False
    is_tag_last: bool = False
    has_multiword_labels: bool = False
    is_tag_first: bool = False  # the rows are read with `move_tag_last`


def parse_blocks(lines: Iterable[tuple[int, str | DataError]]) -> Iterator[Block]:
    """Parse numbered CoNLL `lines` lazily into blocks, which are usually one sentence each.

    A block ends at a blank line or -DOCSTART-, or when it is very long. It holds its rows split
    into cells, its `# key = value` comments as metadata, and its first line error. It may be empty.
    """
    block = Block()
    for line_number, raw_line in lines:
        if isinstance(raw_line, DataError):
            block.error = block.error or raw_line
            continue
        line = raw_line.strip(" \t\r\n").removeprefix("\ufeff") or raw_line.strip(" \t\r\n")
        if not line:
            if block.rows or block.error or block.metadata:
                yield block
                block = Block()
            continue
        if is_spaced := "\t" not in line:
            cells = re.split(" +", line) if "  " in line else line.split(" ")
        else:
            cells = re.split(r" *\t *", line) if " " in line else line.split("\t")
        if line[0] == "#":
            if is_spaced and (match := _METADATA.fullmatch(line)):
                key = match["key"] or match["bare"]
                block.metadata[key.removesuffix(" id")] = match["value"] or ""
                continue
            if not block.rows and not any(map(TAG_PATTERN.fullmatch, cells[1:])):
                continue
        elif cells[0] == DOCUMENT_START:
            yield block
            block = Block(metadata={"newdoc": ""})
            continue
        elif len(cells) == 1 and raw_line[0] == " " and TAG_PATTERN.fullmatch(line):
            cells = [" ", line]  # corpora of Chinese and Thai have a row for each space
        block.rows.append((line_number, cells, is_spaced))
        # Prefer to divide a long run outside an entity.
        if len(block.rows) >= _MAX_BLOCK_ROWS and (
            cells[-1] == "O" or len(block.rows) >= 2 * _MAX_BLOCK_ROWS
        ):
            yield block
            block = Block(is_continuation=True)
    yield block


def infer_layout(blocks: Sequence[Block]) -> Layout | None:
    """Return which columns hold the tokens, tags and IDs in `blocks`, a sample of CoNLL sentences.

    Return None if they have no tags and are not CoNLL-U.
    """
    rows = [row for block in blocks for row in block.rows]
    if not rows:
        return None
    first_rows = [b.rows[0][1] for b in blocks if b.rows and not b.is_continuation]
    has_ids = len(rows[0][1]) > 2 and all(_FIRST_ID.fullmatch(cells[0]) for cells in first_rows)
    if has_ids:
        rows = [row for row in rows if not NON_WORD_ID_PATTERN.fullmatch(row[1][0])] or rows
    widths = Counter(len(cells) for _, cells, _ in rows)
    column_count = widths.most_common(1)[0][0]
    is_spaced = 2 * sum(row[2] for row in rows) > len(rows)
    if is_spaced:  # a space inside a token or a label adds a cell
        common_widths = (width for width, count in widths.items() if 5 * count >= len(rows))
        column_count = min((width for width in common_widths if width > 1), default=column_count)
    tag_column = _find_tag_column(rows, column_count)

    names = next(
        (b.metadata["global.columns"] for b in blocks if "global.columns" in b.metadata), ""
    )
    if "FORM" in (column_names := names.split()):
        named_columns = (
            i for i, name in enumerate(column_names) if _TAG_COLUMN_NAME.fullmatch(name)
        )
        return Layout(
            column_count=len(column_names),
            token_column=column_names.index("FORM"),
            tag_column=next(named_columns, tag_column),
            misc_column=column_names.index("MISC") if "MISC" in column_names else None,
            has_ids=column_names[0] == "ID",
            is_conllu=True,
        )
    if has_ids and column_count >= _CONLLU_COLUMN_COUNT and _has_head_column(rows):
        misc_column = _CONLLU_COLUMN_COUNT - 1
        return Layout(
            column_count=column_count,
            token_column=1,
            tag_column=None if tag_column == misc_column else tag_column,
            misc_column=misc_column,
            has_ids=True,
            is_conllu=True,
        )
    if tag_column is None:
        if 2 * sum(bool(TAG_PATTERN.fullmatch(cells[0])) for _, cells, _ in rows) <= len(rows):
            return None
        return Layout(column_count=2, token_column=0, tag_column=1, is_tag_first=True)
    has_ids = has_ids and tag_column != 1
    suffixes = {
        " ".join(cells[tag_column + 1 :])
        for _, cells, _ in rows
        if len(cells) > column_count and not TAG_PATTERN.fullmatch(cells[-1])
    }
    is_last_column = tag_column == column_count - 1
    has_multiword_labels = (
        is_spaced
        and is_last_column
        and len(suffixes) <= _MAX_LABEL_SUFFIXES
        and not any(map(_LINK_OR_SCORE.fullmatch, suffixes))
    )
    return Layout(
        column_count=column_count,
        token_column=int(has_ids),
        tag_column=tag_column,
        has_ids=has_ids,
        is_tag_last=is_last_column and (has_multiword_labels or not suffixes),
        has_multiword_labels=has_multiword_labels,
    )


def move_tag_last(row: Row) -> Row:
    """Return `row`, whose first cell is its tag, with the two cells [token, tag]."""
    line_number, cells, is_spaced = row
    return line_number, [" ".join(cells[1 : None if is_spaced else 2]), cells[0]], is_spaced


def split_irregular_row(row: Row, layout: Layout, tag_column: int) -> tuple[str, str]:
    """Return the token and the tag of a `row` whose cell count is not `layout.column_count`.

    Either is empty if the row lacks it. `tag_column` is the tag's index in a regular row.
    """
    _, cells, is_spaced = row
    token_column, tag_index = layout.token_column, tag_column
    tag = cells[tag_index] if tag_index < len(cells) else ""
    surplus = len(cells) - layout.column_count
    if layout.is_tag_last and TAG_PATTERN.fullmatch(cells[-1]):
        tag_index, tag = len(cells) - 1, cells[-1]
    elif is_spaced and surplus > 0:
        if layout.has_multiword_labels:
            for index in reversed(range(tag_column, len(cells))):
                if cells[index] != "O" and TAG_PATTERN.fullmatch(cells[index]):
                    tag_index, tag = index, " ".join(cells[index:])
                    break
        elif not TAG_PATTERN.fullmatch(tag) and tag_column + surplus < len(cells):
            tag_index, tag = tag_column + surplus, cells[tag_column + surplus]
    if tag_index <= token_column:
        return "", tag
    extra_cell_count = max(0, tag_index - tag_column) if is_spaced else 0
    return " ".join(cells[token_column : token_column + 1 + extra_cell_count]), tag


def _has_head_column(rows: Sequence[Row]) -> bool:
    """Return whether `rows` are tab-separated with dependency heads in column 7, as in CoNLL-U."""
    heads = (cells[6] for _, cells, _ in rows if len(cells) > 6)
    return all(head == "_" or head.isdecimal() for head in heads) and not rows[0][2]


def _find_tag_column(rows: Sequence[Row], column_count: int) -> int | None:
    """Return the index of the column of `rows` that holds entity tags, or None.

    It is the first that mostly has tags, preferably not phrase chunks, and both O and other tags.
    `column_count` is the usual row width.
    """
    cell_counts = Counter(cell for _, cells, _ in rows for cell in enumerate(cells))
    tags: Counter[int] = Counter()
    chunks: Counter[int] = Counter()
    for (column, value), count in cell_counts.items():
        if column and TAG_PATTERN.fullmatch(value):
            tags[column] += count
            chunks[column] += count * bool(_CHUNK_TAG.fullmatch(value))
    columns = [column for column in sorted(tags) if 2 * tags[column] >= len(rows)]
    if not columns:  # most tokens may hold a space
        is_last = column_count > 1 and all(TAG_PATTERN.fullmatch(cells[-1]) for _, cells, _ in rows)
        return column_count - 1 if is_last else None
    columns = [column for column in columns if 4 * chunks[column] < len(rows)] or columns[-1:]
    # A column of only O is a placeholder, and a column without O holds chunks or parts of speech.
    mixed_columns = (column for column in columns if 0 < cell_counts[column, "O"] < tags[column])
    labeled_columns = (column for column in columns if cell_counts[column, "O"] < tags[column])
    return next(mixed_columns, next(labeled_columns, columns[0]))
