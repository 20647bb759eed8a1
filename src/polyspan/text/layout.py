"""The layout of plain text: blocks, list items, table cells, wrapped lines and hyphenation."""

from collections.abc import Iterator, Sequence
from itertools import batched, groupby
from typing import NamedTuple

import regex

from polyspan.core.document import Span

_SOFT_HYPHEN = "\u00ad"
_NEWLINE = r"(?:\r\n?|[\n\v\f\x85\u2028\u2029])"
_LINE = regex.compile(rf"([^\r\n\v\f\x85\u2028\u2029]*)(?:{_NEWLINE}|\Z)")
_QUOTE_PREFIX = regex.compile(r"(?<=\A|[\r\n]) {0,3}>(?: ?>)*(?=\s)")
_PIPE_ROW = regex.compile(r"(?<=\A|[\r\n]) *\|[^\r\n]*\| *(?=[\r\n]|\Z)")
_RULE_ROW = regex.compile(r"[ |:-]+")
# After these words the hyphen is suspended, as in "pre- and post-war", and ends its word.
_CONJUNCTIONS = (
    "and|or|nor|to|und|oder|bzw|sowie|als|bis|wie|en|of|tot|och|og|eller|samt|til|till|ja|tai"
    "|et|ou|e|o|y|a|i|és|vagy|и|или|та"
)
_HYPHENATION = regex.compile(
    rf"[-‐\u00ad](?<=\p{{L}}\p{{M}}*[\p{{Ll}}\p{{M}}].)(?: {{0,2}}{_NEWLINE} {{0,16}}| )"
    rf"(?=\p{{Ll}}{{2}})(?!(?:{_CONJUNCTIONS})\b)"
)

_CELL_GAP = regex.compile(r"(?<!\s)(?:[^\S\t]*+\t\s*+| ++\| ++| {2,})")
_MIN_UNALIGNED_GAP = 4  # justified prose has narrower gaps
_BULLET = regex.compile(
    r"[•◦▪▫●○■□‣⁃·►▶➢✓✔*+]\s|[•◦▪●■]|(?:[-–—]|\(?\d{1,2}[.)]|\(?[a-z]\))\s+(?!\p{Ll})|#+\s"
)
_DASH_BULLET = regex.compile(r"[-–—]\s|\(?(?:\d{1,2}[.)]|[a-z]\))\s")
_FIELD_NAME = regex.compile(r"(?!\p{Ll})[\p{L}\p{M}][\p{L}\p{M} ./-]{0,30}(?::\s|：)")
_ADDRESS = regex.compile(r"\S*(?:@|://|www\.)\S*$")
_CLOSING_MARK = regex.compile(r"[\p{Sentence_Terminal}…][\W_]{0,8}$")
_CONTINUATION = regex.compile(r"(?:(?<!\S)(?:\p{Ll}{1,3}|&)|\p{L}-)$")
_WIDE_CHAR = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")

_MAX_WRAP_WIDTH = 200  # a longer line was not wrapped
_MIN_PROSE_WIDTH = 32  # narrower text is prose only if its words show it
_FULL_FRACTION = 0.7  # of the width, that a wrapped line and the next word exceed
_NEIGHBOR_LINES = 3
_MIN_LIST_BREAKS = 3
_BATCH_LINES = 1000


class _Line(NamedTuple):
    start: int
    text: str  # without the whitespace around it
    indent: int
    width: int  # in columns

    @property
    def end(self) -> int:
        """The exclusive end offset of the line's stripped text in the document."""
        return self.start + len(self.text)


def mask_layout(text: str) -> str:
    """Return `text` with its layout characters replaced, and every offset unchanged.

    Mail quote prefixes become spaces, and a Markdown table's bars become tabs. A hyphenation and
    its line break become soft hyphens, which keep the word whole and which the encoder never sees.
    """
    if ">" in text:
        text = _QUOTE_PREFIX.sub(lambda match: " " * len(match[0]), text)
    if "|" in text:
        text = _PIPE_ROW.sub(_mask_pipe_row, text)
    return _HYPHENATION.sub(lambda match: _SOFT_HYPHEN * len(match[0]), text)


def find_blocks(text: str) -> Iterator[Span]:
    """Yield the spans of `text` that no sentence crosses: paragraphs, list items and table cells.

    `text` comes from `mask_layout`. The wrapped lines of a paragraph stay in one span.
    """
    for has_text, paragraph in groupby(_split_lines(text), lambda line: bool(line.text)):
        for lines in batched(paragraph if has_text else (), _BATCH_LINES, strict=False):
            gaps = [_find_cell_gaps(lines, index) for index in range(len(lines))]
            is_wrapped = _find_wrapped_lines(lines, [bool(line_gaps) for line_gaps in gaps])
            start = lines[0].start
            for line, line_gaps, continues in zip(lines, gaps, [*is_wrapped, False], strict=True):
                for gap_start, gap_end in line_gaps:
                    yield start, line.start + gap_start
                    start = line.start + gap_end
                if not continues:
                    yield start, line.end
                    start = line.end


def _mask_pipe_row(match: regex.Match[str]) -> str:
    """Return the Markdown table row `match` with tabs for bars, or as spaces if it is a rule."""
    return " " * len(match[0]) if _RULE_ROW.fullmatch(match[0]) else match[0].replace("|", "\t")


def _split_lines(text: str) -> Iterator[_Line]:
    """Yield each line of `text`, stripped, with its offset, indent and display width."""
    for match in _LINE.finditer(text):
        content = match[1].strip()
        indent = len(match[1]) - len(match[1].lstrip())
        # A hyphenation was a line break, so only the longest part shows the width.
        longest = max(content.split(_SOFT_HYPHEN * 2), key=len)[: 2 * _MAX_WRAP_WIDTH]
        width = len(longest) + (0 if longest.isascii() else len(_WIDE_CHAR.findall(longest)))
        yield _Line(match.start() + indent, content, indent, width)


def _find_cell_gaps(lines: Sequence[_Line], index: int) -> list[Span]:
    """Return the gaps between the table cells of `lines[index]`, as offsets into its text."""
    line = lines[index]
    neighbors = [*lines[max(0, index - 1) : index], *lines[index + 1 : index + 2]]

    def is_cell_gap(gap: regex.Match[str]) -> bool:
        """Return whether `gap` separates table cells.

        It does if it has a tab or a bar, is wide, or ends at a column where a cell of an adjacent
        line starts.
        """
        if gap[0].strip(" ") or len(gap[0]) >= _MIN_UNALIGNED_GAP:
            return True
        column = line.indent + gap.end()
        return not line.text[gap.end()].islower() and any(
            regex.fullmatch(
                r"  [^\s\p{Ll}]", other.text[column - other.indent - 2 : column - other.indent + 1]
            )
            for other in neighbors
            if max(line.width, other.width) <= _MAX_WRAP_WIDTH and column - other.indent > 2
        )

    return [gap.span() for gap in _CELL_GAP.finditer(line.text) if is_cell_gap(gap)]


def _find_wrapped_lines(lines: Sequence[_Line], is_table_row: Sequence[bool]) -> list[bool]:
    """Return, for each of a paragraph's `lines` but the last, whether the next one continues it."""
    verdicts: list[bool | None] = []
    for index in range(len(lines) - 1):
        is_in_table = is_table_row[index + 1] or (
            is_table_row[index] and not lines[index + 1].text[0].islower()
        )
        follows_wrap = bool(verdicts and verdicts[-1])
        verdicts.append(False if is_in_table else _classify_line_break(lines, index, follows_wrap))
    # Prose rarely has several lines in a row that all start with a capital, and it ends in a mark.
    is_wrapped: list[bool] = []
    for verdict, run in groupby(verdicts):
        first, count = len(is_wrapped), len(list(run))
        if verdict is None:
            run_lines = lines[first : first + count + 1]
            is_isolated = not any(verdicts[max(0, first - 1) : first + count + 1])
            has_mark = any(_CLOSING_MARK.search(line.text[-10:]) for line in run_lines)
            has_remainder = 2 * run_lines[-1].width < run_lines[0].width
            is_cased = all(line.text != line.text.upper() for line in run_lines)
            is_long = count >= _MIN_LIST_BREAKS
            verdict = not (is_long and is_cased) and (
                has_mark or not is_isolated or (has_remainder and not is_long)
            )
        is_wrapped += [verdict] * count
    return is_wrapped


def _classify_line_break(lines: Sequence[_Line], index: int, follows_wrap: bool) -> bool | None:
    """Return whether the break after `lines[index]` is a line wrap, or None if it is ambiguous.

    `follows_wrap` tells whether the previous break was a line wrap.
    """
    line, following = lines[index], lines[index + 1]
    neighbors = lines[max(0, index - _NEIGHBOR_LINES) : index + 1 + _NEIGHBOR_LINES]
    width = max(other.width for other in neighbors)
    words, following_words = line.text[:1000].split(), following.text[:1000].split()
    is_full = line.width + 1 + len(following_words[0][:20]) >= _FULL_FRACTION * width
    is_closed = bool(_CLOSING_MARK.search(line.text[-10:]))
    if _is_item_start(lines, index + 1, is_full) or line.text.startswith("# "):
        return False
    if following.text[0].islower():
        if _ADDRESS.match(following.text[:_MAX_WRAP_WIDTH]) and len(words) <= 4:
            return False
        return len(neighbors) < 3 or not all(map(_is_short_list_item, neighbors))
    if not is_full or line.width > _MAX_WRAP_WIDTH or line.text.endswith((":", "：")):
        return False
    if _CONTINUATION.search(line.text[-5:]):
        return True
    if is_closed:  # the sentence rules decide, unless these are items such as "Acme Inc."
        return width >= _MIN_PROSE_WIDTH or any(word[0].islower() for word in words)
    if line.text.isupper() or line.text.upper() == line.text:  # case gives no evidence
        return None if width >= _MIN_PROSE_WIDTH else False
    lower_count = sum(word[0].islower() for word in words)
    if not lower_count and line.width < 1.25 * _MIN_PROSE_WIDTH and not follows_wrap:
        return False
    lower_count += sum(word[0].islower() for word in following_words)
    is_prose = width >= _MIN_PROSE_WIDTH or 4 * lower_count >= len(words) + len(following_words)
    return None if is_prose else False


def _is_item_start(lines: Sequence[_Line], index: int, follows_full_line: bool) -> bool:
    """Return whether `lines[index]` starts a list item, a heading or a form's field.

    `follows_full_line` means that the previous line fills the width, and so may have wrapped.
    """
    text = lines[index].text
    others = [*lines[max(0, index - 2) : index], *lines[index + 1 : index + 3]]
    for pattern in (_DASH_BULLET, _FIELD_NAME):
        # Wrapped prose may start a line like these by chance, but not two close together.
        if pattern.match(text):
            return not follows_full_line or any(pattern.match(other.text) for other in others)
    return bool(_BULLET.match(text))


def _is_short_list_item(line: _Line) -> bool:
    """Return whether `line` is narrow, has at most two words and ends in no sentence mark."""
    return (
        line.width < _MIN_PROSE_WIDTH
        and line.text.count(" ") < 2
        and not _CLOSING_MARK.search(line.text)
    )
