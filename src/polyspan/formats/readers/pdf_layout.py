"""From the lines of a PDF's pages to paragraphs and table cells.

Lines keep the order of the content stream, in which word processors, TeX and browsers write
columns and cells one after another. Geometry decides what separates consecutive lines.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from polyspan.core.document import Span
from polyspan.formats.readers.blocks import Boundary, ExtractedText, TextBuilder
from polyspan.formats.readers.pdf_lines import LIST_MARKER, UNSPACED_SCRIPT, Line

_SENTENCE_END = re.compile(r"[.!?:。！？؟।][\"'”’»)\]]*[\d⁰¹²³⁴-⁹]{0,3}$")
_DOT_LEADER = re.compile(r"(?:\. ?){5}")  # in a table of contents
_HYPHENS = "-\u2010\xad"
_WORD = re.compile(r"\w+(?:-\w+)*")
_MIN_COLUMN_WIDTH_EM = 12
_MIN_COLUMN_HEIGHT_EM = 8
_MAX_LINE_PITCH_EM = 3.0  # double spacing


@dataclass(slots=True)
class _Block:
    """A paragraph or a table cell, or the part of one that is in one column of one page."""

    lines: list[Line]
    page_index: int
    boundary: Boundary  # from the previous block; SPACE if it continues that block
    is_open: bool = False  # its last line fills the column, so the paragraph may continue


def build_page_text(pages: Sequence[Sequence[Line]]) -> ExtractedText:
    """Return the text of a PDF's `pages`, each a list of lines, with the span of each page.

    Lines are joined into paragraphs and table rows, across columns and pages, and dehyphenated.
    """
    page_blocks = [
        _build_blocks(_separate_columns(lines), page_index)
        for page_index, lines in enumerate(pages)
    ]
    vocabulary = {
        word for lines in pages for line in lines for word in _WORD.findall(line.text.lower())
    }
    builder = TextBuilder()
    page_spans: list[Span] = []
    blocks = list(_join_pages(page_blocks))
    for block, next_block in zip(blocks, [*blocks[1:], None], strict=False):
        builder.add_boundary(Boundary.NONE if block.boundary == Boundary.SPACE else block.boundary)
        following = [line.text for line in block.lines[1:]]
        is_continued = next_block is not None and next_block.boundary == Boundary.SPACE
        following.append(next_block.lines[0].text if next_block and is_continued else "")
        for line, next_text in zip(block.lines, following, strict=True):
            text, boundary = _unwrap_line(line.text, next_text, vocabulary)
            previous_end = builder.char_count
            builder.add_verbatim(text)
            builder.add_boundary(boundary)
            while len(page_spans) < block.page_index:
                page_spans.append((previous_end, previous_end))
            if len(page_spans) == block.page_index:
                page_spans.append((builder.char_count - len(text), 0))
            page_spans[-1] = page_spans[-1][0], builder.char_count
    page_spans += [(builder.char_count, builder.char_count)] * (len(pages) - len(page_spans))
    return ExtractedText(builder.get_text(), page_spans)


def _unwrap_line(text: str, next_text: str, vocabulary: set[str]) -> tuple[str, Boundary]:
    """Return the line `text` without a hyphen that only marks a wrap, and the separator after it.

    The separator is NONE after a hyphen, in an unspaced script or with no `next_text`, and
    otherwise SPACE. A compound in `vocabulary`, the document's lower-case words, keeps its hyphen.
    """
    if not next_text:
        return text.replace("\xad", "-"), Boundary.NONE
    if text[-1] in _HYPHENS and text[-2:-1].strip():
        prefix = re.split(r"\W", text[:-1])[-1]
        suffix = re.split(r"\W", next_text, maxsplit=1)[0]
        is_compound = text[-1] == "-" and (
            not ((prefix + suffix).isalpha() and (suffix.islower() or (prefix + suffix).isupper()))
            or f"{prefix}-{suffix}".lower() in vocabulary
        )
        return (text if is_compound else text[:-1]), Boundary.NONE
    is_unspaced = UNSPACED_SCRIPT.match(text[-1]) and UNSPACED_SCRIPT.match(next_text)
    return text, Boundary.NONE if is_unspaced else Boundary.SPACE


def _separate_columns(lines: Sequence[Line]) -> list[Line]:
    """Return `lines`, with columns of prose that were drawn row by row put one after another."""
    rows = [list(row) for _, row in groupby(lines, key=lambda line: round(line.baseline))]
    ordered: list[Line] = []
    start = 0
    while start < len(rows):
        columns = [[line] for line in rows[start]]
        end = start + 1
        while len(columns) > 1 and end < len(rows):
            matches = [
                [column for column in columns if _is_below(line, column[0])] for line in rows[end]
            ]
            if len(rows[end]) > len(columns) or any(len(match) != 1 for match in matches):
                break
            for line, (column,) in zip(rows[end], matches, strict=True):
                column.append(line)
            end += 1
        full_row_count = sum(len(row) > 1 for row in rows[start:end])
        is_prose = full_row_count > 2 and all(map(_is_prose, columns))
        ordered += [line for group in (columns if is_prose else rows[start:end]) for line in group]
        start = end
    return ordered


def _is_prose(lines: list[Line]) -> bool:
    """Return whether at least a third of `lines` are wide and followed by a lower-case letter."""
    wrapped_count = sum(
        _is_column_wide(line) and following.text[0].islower() for line, following in pairwise(lines)
    )
    return 3 * wrapped_count >= len(lines)


def _is_column_wide(line: Line) -> bool:
    """Return whether `line` is at least `_MIN_COLUMN_WIDTH_EM` font sizes wide, as in prose."""
    return line.width >= _MIN_COLUMN_WIDTH_EM * line.font_size


def _is_below(line: Line, previous: Line) -> bool:
    """Return whether `line` has a lower baseline than `previous`, and overlaps it horizontally."""
    return (
        line.baseline < previous.baseline
        and line.left < previous.right
        and previous.left < line.right
    )


def _is_in_later_column(line: Line, previous: Line) -> bool:
    """Return whether `line` is wholly to the right of `previous`, and level with it or higher.

    If either is right-to-left, it must be to the left. Its baseline may be up to 0.7 em lower.
    """
    is_after = (
        line.right <= previous.left
        if line.is_rtl or previous.is_rtl
        else line.left >= previous.right
    )
    return is_after and line.baseline > previous.baseline - 0.7 * previous.font_size


def _has_same_font(line: Line, other: Line) -> bool:
    """Return whether `line` and `other` have equal boldness, and font sizes within 10%."""
    return abs(line.font_size / other.font_size - 1) < 0.1 and line.is_bold == other.is_bold


def _measure_pitch(previous: Line, line: Line) -> float:
    """Return how far the baseline of `line` is below that of `previous`, in em of `line`."""
    return (previous.baseline - line.baseline) / line.font_size


def _group_lines(lines: Sequence[Line]) -> list[list[Line]]:
    """Split `lines` into runs in one font, each line directly below the previous line."""
    pitches = Counter(
        round(_measure_pitch(previous, line), 1)
        for previous, line in pairwise(lines)
        if _is_below(line, previous)
        and _is_column_wide(previous)
        and not _SENTENCE_END.search(previous.text)
    )
    usual_pitch = max(pitches, key=pitches.__getitem__, default=1.3)
    max_pitch = min(max(usual_pitch * 1.15, 1.4), _MAX_LINE_PITCH_EM)

    def is_next_line(line_group: list[Line], line: Line) -> bool:
        """Return whether `line` is below the last line of `line_group`, in the same font, and near.

        Near is the page's usual line spacing, the group's spacing, or up to 3 em in mid-sentence.
        """
        previous = line_group[-1]
        if not (_is_below(line, previous) and _has_same_font(line, previous)):
            return False
        pitch = _measure_pitch(previous, line)
        return (
            pitch <= max_pitch
            or (pitch <= _MAX_LINE_PITCH_EM and _is_mid_sentence(previous, line))
            or (len(line_group) > 1 and abs(pitch - _measure_pitch(line_group[-2], previous)) < 0.1)
        )

    line_groups: list[list[Line]] = []
    for line in lines:
        if (
            line_groups
            and is_next_line(line_groups[-1], line)
            and not _extends_under_previous_cell(line_groups, line)
        ):
            line_groups[-1].append(line)
            continue
        if line_groups and _starts_table_row(line_groups[-1], line):
            line_groups.append([line_groups[-1].pop()])
        line_groups.append([line])
    return line_groups


def _starts_table_row(line_group: list[Line], line: Line) -> bool:
    """Return whether the last line of `line_group` and `line` are a table row's first two cells.

    They must be side by side on one baseline, and the first must not continue a sentence of the
    line above it.
    """
    return (
        len(line_group) > 1
        and _is_in_later_column(line, line_group[-1])
        and abs(_measure_pitch(line_group[-1], line)) < 0.2
        and not _is_mid_sentence(*line_group[-2:])
    )


def _extends_under_previous_cell(line_groups: list[list[Line]], line: Line) -> bool:
    """Return whether `line` horizontally overlaps the table cell before the current cell.

    These cells are the last two `line_groups`, which must be side by side. The result is False if
    `line` continues a sentence of the current cell.
    """
    return (
        len(line_groups) > 1
        and _is_in_later_column(line_groups[-1][0], line_groups[-2][-1])
        and line.left < line_groups[-2][-1].right
        and line_groups[-2][-1].left < line.right
        and not _is_mid_sentence(line_groups[-1][-1], line)
    )


def _is_mid_sentence(previous: Line, line: Line) -> bool:
    """Return whether `line` continues a sentence of `previous`.

    It does if it starts in lower case and is no list item, and `previous` is wide or hyphenated and
    has no final punctuation. Single characters of vertical CJK writing also continue.
    """
    if len(previous.text) == 1:  # vertical writing
        return bool(UNSPACED_SCRIPT.match(previous.text) and UNSPACED_SCRIPT.fullmatch(line.text))
    return (
        line.text[0].islower()
        and not (line.is_list_item or LIST_MARKER.match(line.text))
        and not _SENTENCE_END.search(previous.text)
        and (_is_column_wide(previous) or previous.text[-1] in _HYPHENS)
    )


def _build_blocks(lines: Sequence[Line], page_index: int) -> list[_Block]:
    """Split the `lines` of the page `page_index` into paragraphs and table cells.

    Each gets the boundary that precedes it: SPACE if it continues a paragraph from the previous
    column, CELL if it is beside the previous cell, and otherwise ROW.
    """
    line_groups = _group_lines(lines)
    is_beside = [
        False,
        *(_is_in_later_column(b[0], a[-1]) for a, b in pairwise(line_groups)),
        False,
    ]
    blocks: list[_Block] = []
    for index, line_group in enumerate(line_groups):
        boundary = Boundary.ROW
        if is_beside[index]:
            previous, line = line_groups[index - 1][-1], line_group[0]
            is_new_column = -_measure_pitch(previous, line) > _MIN_COLUMN_HEIGHT_EM
            if _is_continued(blocks[-1], line) and (
                is_new_column or (_is_mid_sentence(previous, line) and len(blocks[-1].lines) > 1)
            ):
                boundary = Boundary.SPACE
            elif not is_new_column:
                boundary = Boundary.CELL
        paragraphs = _split_paragraphs(line_group, is_cell=is_beside[index] or is_beside[index + 1])
        for paragraph, is_open in paragraphs:
            blocks.append(_Block(paragraph, page_index, boundary, is_open))
            boundary = Boundary.ROW
    return blocks


def _split_paragraphs(
    line_group: list[Line], *, is_cell: bool
) -> Iterator[tuple[list[Line], bool]]:
    """Yield the lines of each paragraph of `line_group`, and whether it may continue elsewhere.

    A paragraph ends at a short line, or before an indent or a list item. Only the last may
    continue, if its last line fills the column. With `is_cell`, lines of a narrow group can wrap
    too.
    """
    left, right = min(line.left for line in line_group), max(line.right for line in line_group)
    font_size = line_group[0].font_size
    is_wide = right - left >= _MIN_COLUMN_WIDTH_EM * font_size

    def measure_margins(line: Line) -> tuple[float, float]:
        """Return the indent of `line` and the free width after it, in its writing direction."""
        margins = line.left - left, right - line.right
        return margins[::-1] if line.is_rtl else margins

    paragraph = [line_group[0]]
    for previous, line in pairwise(line_group):
        previous_indent, free_width = measure_margins(previous)
        indent = measure_margins(line)[0]
        is_unspaced = UNSPACED_SCRIPT.match(line.text)
        word_width = (
            min(line.first_word_width, 3 * font_size) if is_unspaced else line.first_word_width
        )
        is_full = (
            free_width < word_width + font_size
            and bool(is_wide or is_cell or is_unspaced)
            and not _DOT_LEADER.search(previous.text)
        )
        ends_sentence = _SENTENCE_END.search(previous.text)
        marker = LIST_MARKER.match(line.text)
        starts_item = line.is_list_item or (
            marker
            and (
                ends_sentence
                or len(marker[0]) == 1
                or indent < previous_indent - 1
                or LIST_MARKER.match(paragraph[0].text)
            )
        )
        is_indented = (
            ends_sentence and len(paragraph) > 1 and indent > previous_indent + 0.7 * font_size
        )
        if _is_mid_sentence(previous, line) or (is_full and not (starts_item or is_indented)):
            paragraph.append(line)
        else:
            yield paragraph, False
            paragraph = [line]
    last_line = paragraph[-1]
    yield (
        paragraph,
        _is_column_wide(last_line) and measure_margins(last_line)[1] < 0.3 * (right - left),
    )


def _is_continued(block: _Block, line: Line) -> bool:
    """Return whether `line`, at the top of a column or a page, continues the paragraph `block`."""
    previous = block.lines[-1]
    if not _has_same_font(line, previous) or line.is_list_item or LIST_MARKER.match(line.text):
        return False
    return _is_mid_sentence(previous, line) or (
        block.is_open
        and not _SENTENCE_END.search(previous.text)
        and (len(block.lines) > 1 or block.boundary != Boundary.CELL)
    )


def _join_pages(pages: list[list[_Block]]) -> Iterator[_Block]:
    """Yield the paragraphs and cells of `pages`, keeping together a paragraph that crosses pages.

    Its continuation's `boundary` is set to SPACE. The footer and footnotes that interrupt it move
    before it, and the next header after it.
    """
    font_sizes: Counter[int] = Counter()
    for blocks in pages:
        for block in blocks:
            font_sizes[round(block.lines[0].font_size)] += sum(
                len(line.text) for line in block.lines
            )
    body_font_size = max(font_sizes, key=font_sizes.__getitem__, default=0)
    header_key_counts = Counter(
        key for blocks in pages for key in set(map(_get_header_key, blocks))
    )
    paragraph: list[_Block] = []  # the last paragraph so far
    deferred: list[_Block] = []  # the marginal blocks that follow it
    for page_index, blocks in enumerate(pages):
        baselines = [line.baseline for block in blocks for line in block.lines]
        outer_baselines = {round(extreme(baselines, default=0)) for extreme in (min, max)}
        running_baselines = outer_baselines & {
            round(block.lines[0].baseline)
            for block in blocks
            if len(block.lines) == 1
            and (header_key_counts[_get_header_key(block)] > 1 or block.lines[0].text.isdigit())
        }
        body_indices = [
            index
            for index, block in enumerate(blocks)
            if round(block.lines[0].baseline) not in running_baselines
            and block.lines[0].font_size > 0.92 * body_font_size
        ]
        start, end = (body_indices[0], body_indices[-1] + 1) if body_indices else (0, len(blocks))
        header, body, footer = blocks[:start], blocks[start:end], blocks[end:]
        is_table_row = len(body) > 1 and body[1].boundary == Boundary.CELL
        if (
            paragraph
            and body
            and not is_table_row
            and _is_continued(paragraph[-1], body[0].lines[0])
        ):
            body[0].boundary = Boundary.SPACE
            if paragraph[0].page_index == page_index - 1:
                yield from deferred
                deferred = []
            deferred += header
        else:
            yield from (*paragraph, *deferred, *header)
            paragraph, deferred = [], []
        for block in body:
            if block.boundary == Boundary.ROW:
                yield from (*paragraph, *deferred)
                paragraph, deferred = [], []
            paragraph.append(block)
        deferred += footer
    yield from (*paragraph, *deferred)


def _get_header_key(block: _Block) -> tuple[int, str]:
    """Return the rounded baseline and the text without digits of the first line of `block`.

    A running header or footer has the same key on every page.
    """
    return round(block.lines[0].baseline), re.sub(r"\d+", "", block.lines[0].text)
