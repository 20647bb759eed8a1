"""The logical order of right-to-left text, whose glyphs a PDF stores in visual order."""

import re
import unicodedata

RTL_SCRIPT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")


def is_rtl_line(visual_text: str, is_rtl_page: bool) -> bool:
    """Return whether the line `visual_text`, given from left to right, reads from right to left.

    A PDF does not record it, so the letters, the punctuation at either end and `is_rtl_page` vote.
    """
    letters = [bool(RTL_SCRIPT.match(char)) for char in visual_text if char.isalpha()] or [True]
    votes = [letters[0], letters[-1], 2 * sum(letters) > len(letters), is_rtl_page]
    punctuation = tuple(".,:;!?،؛؟")  # it is at the end of a line, and never at the start
    votes += [True] * 3 * visual_text.startswith(punctuation)
    votes += [False] * 3 * visual_text.endswith(punctuation)
    return 2 * sum(votes) >= len(votes)


def reorder_logically(clusters: list[str], is_rtl: bool) -> str:
    """Return the text of `clusters`, glyph texts from left to right, in reading order.

    This inverts the Unicode bidirectional algorithm for the base direction `is_rtl`, and corrects
    mirrored brackets. `clusters` is reordered in place.
    """
    codes = {"L": "L", "R": "R", "AL": "R", "EN": "9", "AN": "9", "CS": ",", "ES": ",", "ET": "%"}
    classes = "".join(codes.get(unicodedata.bidirectional(text[0]), " ") for text in clusters)
    number = r"%?9+(?:,9+)*%?"

    def reverse_span(start: int, end: int, kept_pattern: str) -> None:
        """Reverse `clusters[start:end]`, except within the matches of `kept_pattern`."""
        for match in re.compile(kept_pattern).finditer(classes, start, end):
            clusters[match.start() : match.end()] = clusters[match.start() : match.end()][::-1]
        clusters[start:end] = clusters[start:end][::-1]

    if is_rtl:  # a number to the right of a Latin word belongs to that word's run
        reverse_span(0, len(clusters), rf"9*L(?:[^R]*[L9])?|{number}")
    else:
        for match in re.finditer(r"R(?:[^L]*R)?", classes):
            reverse_span(*match.span(), number)
    # Producers and PDFium each may mirror brackets, so the adjacent spaces give the direction.
    text = "".join(clusters)
    text = re.sub(r"(?<!\S)[)\]](?=\w)", lambda match: "(["[match[0] == "]"], text)
    return re.sub(r"(?<=\S)[(\[](?!\w)", lambda match: ")]"[match[0] == "["], text)
