"""From the glyphs of a PDF page to lines of text in logical order, split at table cells.

Coordinates are in points, with y upwards. Thresholds are in em, multiples of the font size.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import median_low
from typing import NamedTuple

from polyspan.formats.readers.pdf_bidi import RTL_SCRIPT, is_rtl_line, reorder_logically

# Scripts that are written without spaces: Thai, Lao, Myanmar, Khmer, Chinese and Japanese.
UNSPACED_SCRIPT = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u312f\u31f0-\u9fff\uf900-\ufaff\uff00-\uff9f"
    "\U00020000-\U0003ffff]"
)
_SYMBOL_BULLET = re.compile("^[\uf000-\uf0ff]")  # in the Symbol and Wingdings fonts
LIST_MARKER = re.compile(r"[•◦▪▫■□●○‣⁃∙·➢►✓]|(?:[-–*]|\(?(?:\d{1,2}|[a-z])[.)])(?= |$)")
# Ligatures and Arabic positional forms, and the radicals to which fonts map some ideographs.
_PRESENTATION_FORMS = re.compile("[\u2e80-\u2fdf\ufb00-\ufdff\ufe70-\ufefc]+")
# TeX's OT1 encoding draws an accent as a separate glyph before its letter.
_ACCENTS = dict(
    zip(
        "`´ˆ˜¯˘˙¨˚˝ˇ¸",
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        strict=True,
    )
)
WORD_GAP_EM = 0.2
_CELL_GAP_EM = 0.6
_MAX_WORD_GAP_EM = 3.0
_MAX_TRACKING_EM = 0.45
_SUPERSCRIPT_DIGITS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class Box(NamedTuple):
    """A rectangle on a page."""

    left: float
    bottom: float
    right: float
    top: float


class Glyph(NamedTuple):
    """A character's `text`, its horizontal extent, and the `baseline` and font of its line."""

    text: str
    left: float
    right: float
    baseline: float
    font_size: float
    is_bold: bool = False


@dataclass(slots=True)
class Line:
    """Text on one baseline, within one column or table cell."""

    text: str
    left: float
    right: float
    baseline: float
    font_size: float
    is_bold: bool
    is_rtl: bool
    first_word_width: float
    is_list_item: bool

    @property
    def width(self) -> float:
        """The distance from `left` to `right`."""
        return self.right - self.left


class Drawings:
    """The vertical rules and the bullets among the bounding `boxes` of a page's paths."""

    def __init__(self, boxes: Iterable[Box]) -> None:
        """Keep the thin, tall `boxes` as vertical rules, and the small, square ones as bullets."""
        self._rules: list[Box] = []
        self._bullets: list[Box] = []
        for box in sorted(boxes):
            width, height = box.right - box.left, box.top - box.bottom
            if width <= 2.5 and height > 6:
                self._rules.append(box)
            elif 2 < width < 8 and abs(width - height) < 1:
                self._bullets.append(box)

    def has_rule(self, left: float, right: float, y: float) -> bool:
        """Return whether a vertical rule crosses the height `y` between `left` and `right`."""
        return self._has_left_edge_between(self._rules, left - 1, right, y)

    def has_bullet(self, left: float, right: float, y: float) -> bool:
        """Return whether a bullet is drawn at the height `y` between `left` and `right`."""
        return self._has_left_edge_between(self._bullets, left, right, y)

    @staticmethod
    def _has_left_edge_between(
        sorted_boxes: list[Box], left: float, right: float, y: float
    ) -> bool:
        """Return whether a box has its left edge in [`left`, `right`] and spans the height `y`.

        `sorted_boxes` must be sorted by their left edges.
        """
        start = bisect_left(sorted_boxes, left, key=lambda box: box.left)
        end = bisect_right(sorted_boxes, right, key=lambda box: box.left)
        return any(
            sorted_boxes[index].bottom <= y <= sorted_boxes[index].top
            for index in range(start, end)
        )


@dataclass(slots=True)
class _Word:
    glyphs: list[Glyph]
    left: float
    right: float
    follows_space: bool  # a space glyph precedes it, and not only a gap


def build_lines(glyphs: Sequence[Glyph], drawings: Drawings) -> list[Line]:
    """Group `glyphs`, which are in content order, into text lines, one for each table cell.

    Wide gaps and the vertical rules in `drawings` separate cells, and its bullets mark list items.
    """
    rtl_count = sum(1 for glyph in glyphs if RTL_SCRIPT.match(glyph.text))
    is_rtl_page = 2 * rtl_count > sum(glyph.text.isalpha() for glyph in glyphs)
    lines: list[Line] = []
    for row in _split_rows(_merge_clusters(glyphs)):
        has_rtl = rtl_count > 0 and any(RTL_SCRIPT.match(glyph.text) for glyph in row)
        words = _split_words(_sort_visually(row) if has_rtl else row, drawings)
        cells = [_build_line(cell, drawings, is_rtl_page) for cell in _split_cells(words, drawings)]
        lines += reversed(cells) if 2 * sum(cell.is_rtl for cell in cells) > len(cells) else cells
    return lines


def _merge_clusters(glyphs: Sequence[Glyph]) -> list[Glyph]:
    """Return `glyphs` with combining marks merged into their base glyph, and without overprints.

    A mark is merged if its box is as wide as the previous glyph's, because PDFium divides a
    cluster's box equally among its characters. A merged glyph that is drawn twice is kept once.
    """
    merged: list[Glyph] = []
    for previous, glyph in zip([None, *glyphs], glyphs, strict=False):
        if (
            previous
            and glyph.text >= "\u0300"
            and unicodedata.category(glyph.text[0]).startswith("M")
            and previous.right > previous.left
            and abs(previous.right - previous.left - glyph.right + glyph.left) < 0.01
            and previous.left != glyph.left
        ):
            base = merged[-1]
            # A spacing vowel sign is a second glyph, which the box does not cover.
            padding = 0.2 * glyph.font_size * (unicodedata.category(glyph.text[0]) == "Mc")
            merged[-1] = base._replace(
                text=base.text + glyph.text,
                left=min(base.left, glyph.left),
                right=max(base.right, glyph.right + padding),
            )
        else:
            merged.append(glyph)
    return [
        glyph
        for index, glyph in enumerate(merged)
        if not (index > 1 and len(glyph.text) > 1 and _is_overprint(glyph, merged[index - 2]))
    ]


def _is_overprint(glyph: Glyph, other: Glyph) -> bool:
    """Return whether `glyph` has the text of `other`, and its position to within 0.1 em."""
    distance = abs(glyph.left - other.left) + abs(glyph.baseline - other.baseline)
    return glyph.text == other.text and distance < 0.1 * glyph.font_size


def _split_rows(glyphs: Sequence[Glyph]) -> Iterator[list[Glyph]]:
    """Yield the runs of `glyphs` that share a baseline, including superscripts and subscripts."""
    row: list[Glyph] = []
    anchor: Glyph | None = None
    for glyph in glyphs:
        if glyph.text != " " and not _is_nonspacing_mark(glyph):
            if anchor and abs(glyph.baseline - anchor.baseline) > 0.75 * min(
                glyph.font_size, anchor.font_size
            ):
                yield row
                row, anchor = [], None
            if anchor is None or glyph.font_size > anchor.font_size:
                anchor = glyph
        row.append(glyph)
    if anchor:
        yield row


def _is_nonspacing_mark(glyph: Glyph) -> bool:
    """Return whether `glyph` starts with a combining character of the Unicode category Mn."""
    return glyph.text >= "\u0300" and unicodedata.category(glyph.text[0]) == "Mn"


def _sort_visually(row: list[Glyph]) -> list[Glyph]:
    """Return `row` from left to right, with a ligature or a letter and its marks as one glyph.

    PDFium reverses some right-to-left runs and not others, so only the positions are reliable.
    """
    bases: list[Glyph] = []
    letters = (glyph for glyph in row if glyph.text != " " and not _is_nonspacing_mark(glyph))
    for _, group in groupby(letters, key=lambda glyph: (glyph.left, glyph.right)):
        ligature = list(group)
        text = _join_glyphs(ligature)
        if RTL_SCRIPT.match(text) and not re.fullmatch("ل[اأإآ]", text):
            text = _join_glyphs(reversed(ligature))
        bases.append(ligature[0]._replace(text=text))
    bases.sort(key=_get_center)
    centers = [_get_center(glyph) for glyph in bases]

    def find_neighbors(glyph: Glyph) -> range:
        """Return the indices of up to three `bases` around the horizontal center of `glyph`."""
        index = bisect_left(centers, _get_center(glyph))
        return range(max(0, index - 1), min(len(bases), index + 2))

    def measure_gap(index: int) -> float:
        """Return the horizontal gap before the glyph `bases[index]`, or 0 for the first."""
        return bases[index].left - bases[index - 1].right if index else 0

    space_indices = set()
    for glyph in row:
        if glyph.text == " ":  # its position is approximate
            index = max(find_neighbors(glyph), key=measure_gap)
            if measure_gap(index) > 0.05 * bases[index].font_size:
                space_indices.add(index)
        elif _is_nonspacing_mark(glyph):
            center = _get_center(glyph)
            index = min(find_neighbors(glyph), key=lambda index: abs(centers[index] - center))
            bases[index] = bases[index]._replace(text=bases[index].text + glyph.text)
    return [
        glyph
        for index, base in enumerate(bases)
        for glyph in ((base._replace(text=" "), base) if index in space_indices else (base,))
    ]


def _get_center(glyph: Glyph) -> float:
    """Return the horizontal midpoint of `glyph`."""
    return (glyph.left + glyph.right) / 2


def _split_words(row: list[Glyph], drawings: Drawings) -> list[_Word]:
    """Split the glyphs of `row` into words at spaces, wide gaps and vertical rules in `drawings`.

    The gap threshold allows for letter-spacing. An accent drawn over a letter is merged with it.
    """
    words: list[_Word] = []
    follows_space = False
    # Letter-spacing, as in a heading, widens every gap.
    gaps = [
        (right.left - left.right) / right.font_size
        for left, right in pairwise(row)
        if left.text.isalpha() and right.text.isalpha()
    ]
    tracking_em = sorted(gaps)[len(gaps) // 4] if len(gaps) > 3 else 0
    min_gap_em = WORD_GAP_EM + (tracking_em if 0 < tracking_em < _MAX_TRACKING_EM else 0)
    for glyph in row:
        if glyph.text == " ":
            follows_space = True
            continue
        if follows_space or not words or _starts_word(glyph, words[-1], min_gap_em, drawings):
            words.append(_Word([glyph], glyph.left, glyph.right, follows_space))
        else:
            word = words[-1]
            previous = word.glyphs[-1]
            if previous.text in _ACCENTS and glyph.left < _get_center(previous) < glyph.right:
                word.glyphs.pop()
                glyph = glyph._replace(text=glyph.text.replace("ı", "i") + _ACCENTS[previous.text])
            word.glyphs.append(glyph)
            word.right = max(word.right, glyph.right)
        follows_space = False
    return words


def _starts_word(glyph: Glyph, word: _Word, min_gap_em: float, drawings: Drawings) -> bool:
    """Return whether `glyph` starts a new word instead of continuing `word`.

    It does after a gap above `min_gap_em` font sizes, or a wider one in an unspaced script; after a
    vertical rule in `drawings`; or if it is far to the left of `word`.
    """
    gap_em = (glyph.left - word.right) / glyph.font_size
    if gap_em < 0.1:
        return glyph.right < word.left - glyph.font_size
    if drawings.has_rule(word.right, glyph.left, glyph.baseline + 0.3 * glyph.font_size):
        return True
    if unicodedata.category(glyph.text[0]).startswith("M"):
        return False
    is_unspaced = UNSPACED_SCRIPT.match(glyph.text) and UNSPACED_SCRIPT.match(word.glyphs[-1].text)
    return gap_em > (_CELL_GAP_EM if is_unspaced else min_gap_em)


def _split_cells(words: list[_Word], drawings: Drawings) -> Iterator[list[_Word]]:
    """Yield the `words` of one row, grouped into table cells.

    A cell ends at a vertical rule in `drawings`, or at a wide gap that justification or a list
    marker does not explain.
    """
    gaps = [following.left - word.right for word, following in pairwise(words)]
    # Justification widens all the spaces of a line equally.
    space_width = min((gap for gap in gaps if gap > 0), default=0)
    is_justified = len(gaps) > 1 and max(gaps) < (1.5 if len(gaps) > 3 else 1.1) * space_width
    cell = [words[0]]
    for word, gap in zip(words[1:], gaps, strict=True):
        previous, glyph = cell[-1], word.glyphs[0]
        gap_em = gap / max(glyph.font_size, previous.glyphs[-1].font_size)
        is_wide = gap > 2 * space_width
        if previous.glyphs[-1].text in ".,:;?!":  # typists and TeX widen the space after these
            is_cell_gap = is_wide and gap_em > 1.5
        elif word.follows_space:
            is_cell_gap = gap_em > 1.0 and (is_wide or not is_justified)
        else:
            is_cell_gap = gap_em > _CELL_GAP_EM and (is_wide or (gap_em > 0.9 and not is_justified))
        is_marker = len(cell) == 1 and LIST_MARKER.fullmatch(
            _SYMBOL_BULLET.sub("•", _join_glyphs(previous.glyphs))
        )
        if (
            (is_cell_gap and not is_marker)
            or not -2 < gap_em < _MAX_WORD_GAP_EM
            or drawings.has_rule(previous.right, word.left, glyph.baseline + 0.3 * glyph.font_size)
        ):
            yield cell
            cell = []
        cell.append(word)
    yield cell


def _join_glyphs(glyphs: Iterable[Glyph]) -> str:
    """Return the concatenated text of `glyphs`."""
    return "".join([glyph.text for glyph in glyphs])


def _build_line(words: list[_Word], drawings: Drawings, is_rtl_page: bool) -> Line:
    """Return `words` as a `Line`, with normalized text in logical order and the median font size.

    Raised digits become superscripts. A bullet in `drawings` before it marks a list item.
    `is_rtl_page` helps to decide its direction.
    """
    glyphs = [glyph for word in words for glyph in word.glyphs]
    font_size = median_low(glyph.font_size for glyph in glyphs)
    baseline = median_low(glyph.baseline for glyph in glyphs)

    def get_text(glyph: Glyph) -> str:
        """Return the text of `glyph`, with superscript digits if it is small and raised."""
        if glyph.font_size < 0.9 * font_size and glyph.baseline > baseline + 0.2 * font_size:
            return glyph.text.translate(_SUPERSCRIPT_DIGITS)  # a footnote is no part of a name
        return glyph.text

    clusters = [text for word in words for text in (" ", *map(get_text, word.glyphs))][1:]
    text = "".join(clusters)
    is_rtl = bool(RTL_SCRIPT.search(text)) and is_rtl_line(text, is_rtl_page)
    if RTL_SCRIPT.search(text):
        text = reorder_logically(clusters, is_rtl)
    if not text.isascii():
        text = _PRESENTATION_FORMS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
        text = _SYMBOL_BULLET.sub("•", unicodedata.normalize("NFC", text))
    left, right = words[0].left, words[-1].right
    first_word = words[-1 if is_rtl else 0]
    bullet_left = right if is_rtl else left - 2 * font_size
    return Line(
        text,
        left,
        right,
        baseline,
        font_size,
        is_bold=all(glyph.is_bold for glyph in glyphs),
        is_rtl=is_rtl,
        first_word_width=first_word.right - first_word.left,
        is_list_item=drawings.has_bullet(
            bullet_left, bullet_left + 2 * font_size, baseline + 0.3 * font_size
        ),
    )
