"""The text layer of a PDF, read with PDFium."""

import ctypes
import math
import re
import threading
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from typing import Any

from polyspan.core.errors import DataError, summarize_error
from polyspan.formats.readers.blocks import ExtractedText, validate_char_count
from polyspan.formats.readers.pdf_layout import build_page_text
from polyspan.formats.readers.pdf_lines import WORD_GAP_EM, Box, Drawings, Glyph, Line, build_lines

MAX_PDF_PAGES = 10_000

_PDFIUM_LOCK = threading.Lock()  # PDFium is not thread-safe, even across documents
_OCR_REMEDY = "Run OCR on the file first, for example with OCRmyPDF."
_UNMAPPED_CHAR = re.compile("[\ue000-\uefff\ufffd]")
_LINE_END_HYPHENS = (0x2, 0xFFFE)  # PDFium's codes for a hyphen at the end of a line
_FIRST_SHAPED_SCRIPT = 0x590  # Hebrew, which follows Latin, Greek, Cyrillic and Armenian
_MAX_STAMP_CHARS = 60  # a scanner's watermark or a page number
_MIN_OUTLINE_PATHS = 50  # a page without text that has fewer paths is blank


def extract_pdf_text(data: bytes) -> ExtractedText:
    """Return the text and the page spans of the PDF file `data`.

    Pages without a text layer are named in `omissions`. If no page has one, raise DataError.
    """
    import pypdfium2

    pages: list[list[Line]] = []
    scanned_numbers: list[int] = []
    corrupt_numbers: list[int] = []
    char_count = 0
    with _PDFIUM_LOCK, closing(_open_document(data)) as document:
        if len(document) > MAX_PDF_PAGES:
            raise DataError(
                f"the PDF has {len(document):,} pages, and the limit is {MAX_PDF_PAGES:,}. "
                "Split it into several files."
            )
        document.init_forms()
        for page_index in range(len(document)):
            try:
                lines, is_scanned = _read_page(document, page_index)
            except pypdfium2.PdfiumError:
                lines, is_scanned = [], False
                corrupt_numbers.append(page_index + 1)
            if is_scanned:
                scanned_numbers.append(page_index + 1)
            pages.append(lines)
            char_count += sum(len(line.text) for line in lines)
            validate_char_count(char_count)
    if len(scanned_numbers) == len(pages) or (scanned_numbers and not char_count):
        raise DataError(f"the PDF has no usable text layer; it is probably a scan. {_OCR_REMEDY}")
    omissions = [
        f"{_format_page_numbers(numbers)}: {message}"
        for numbers, message in (
            (scanned_numbers, f"no usable text layer, probably a scan or a picture. {_OCR_REMEDY}"),
            (corrupt_numbers, "the page data is corrupt. Copy or export the file again."),
        )
        if numbers
    ]
    return build_page_text(pages)._replace(omissions=omissions)


def _open_document(data: bytes) -> Any:
    """Return the PDF `data` as a `PdfDocument`. Raise DataError if it is encrypted or corrupt."""
    import pypdfium2
    from pypdfium2 import raw

    try:
        return pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise DataError("the PDF is encrypted. Save a copy without a password.") from None
        raise DataError(
            f"the file is corrupt, truncated or not a PDF ({summarize_error(error)}). "
            "Copy or export it again."
        ) from None


def _format_page_numbers(numbers: list[int]) -> str:
    """Return the ascending `numbers` as ranges, such as "pages 2-4, 7"."""
    ranges = []
    for _, group in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        first, *others = (number for _, number in group)
        ranges.append(f"{first}-{others[-1]}" if others else str(first))
    return f"page{'s' * (len(numbers) > 1)} {', '.join(ranges)}"


def _read_page(document: Any, page_index: int) -> tuple[list[Line], bool]:
    """Return the text lines of the page `page_index`, and whether the page is probably a scan.

    A scan has pictures or outlines but almost no text, or has mostly unmapped characters, which are
    discarded. Form fields are flattened into the page first.
    """
    from pypdfium2 import raw

    with closing(document[page_index]) as page:
        if document.formenv:  # makes the values of form fields part of the page's content
            raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    with closing(document[page_index]) as page, closing(page.get_textpage()) as text_page:
        path_boxes = list(_find_object_boxes(page, raw.FPDF_PAGEOBJ_PATH))
        image_area = sum(
            (box.right - box.left) * (box.top - box.bottom)
            for box in _find_object_boxes(page, raw.FPDF_PAGEOBJ_IMAGE)
        )
        is_image = image_area > 0.7 * page.get_width() * page.get_height()
        lines = [
            line
            for angle, glyphs in _read_glyphs(text_page.raw).items()
            for line in build_lines(glyphs, Drawings(() if angle else path_boxes))
        ]
    text = "".join(line.text for line in lines)
    if not text:
        return [], image_area > 0 or len(path_boxes) >= _MIN_OUTLINE_PATHS
    if 2 * len(_UNMAPPED_CHAR.findall(text)) > len(text):
        return [], True
    return lines, is_image and len(text) < _MAX_STAMP_CHARS


def _find_object_boxes(page: Any, object_type: int) -> Iterator[Box]:
    """Yield the bounding box, in page coordinates, of each object of `object_type` on `page`."""
    for page_object in page.get_objects(filter=[object_type]):
        bounds = page_object.get_bounds()
        while (page_object := page_object.container) is not None:  # a form XObject
            bounds = page_object.get_matrix().on_rect(*bounds)
        yield Box(*bounds)


def _read_glyphs(text_page: Any) -> dict[int, list[Glyph]]:
    """Return the glyphs of `text_page` by their angle in degrees, rotated to be horizontal."""
    from pypdfium2 import raw

    glyphs_by_angle: dict[int, list[Glyph]] = {}
    box, matrix = raw.FS_RECTF(), raw.FS_MATRIX()
    x, y = ctypes.c_double(), ctypes.c_double()
    font_name = ctypes.create_string_buffer(256)
    previous_address, high_surrogate, has_hidden_space = None, "", False
    glyphs: list[Glyph] = []
    font_size, is_bold, cosine, sine = 1.0, False, 1.0, 0.0
    for index in range(raw.FPDFText_CountChars(text_page)):
        if raw.FPDFText_IsGenerated(text_page, index):  # PDFium's own spaces and line breaks
            has_hidden_space = bool(glyphs) and _has_overhang(text_page, index)
            continue
        text_object = raw.FPDFText_GetTextObject(text_page, index)
        if (address := bytes(text_object)) != previous_address:
            previous_address = address
            raw.FPDFText_GetMatrix(text_page, index, matrix)
            scale = math.hypot(matrix.c, matrix.d)
            font_size = max(abs(raw.FPDFText_GetFontSize(text_page, index)) * scale, 0.1)
            raw.FPDFText_GetFontInfo(text_page, index, font_name, len(font_name), None)
            is_bold = b"bold" in font_name.value.lower()
            radians = math.atan2(matrix.b, matrix.a)
            # The lines of an OCR layer are slightly skewed, each by a different angle.
            glyphs = glyphs_by_angle.setdefault(round(math.degrees(radians) / 15) % 24 * 15, [])
            cosine, sine = math.cos(radians), math.sin(radians)
        raw.FPDFText_GetLooseCharBox(text_page, index, box)
        raw.FPDFText_GetCharOrigin(text_page, index, x, y)
        left, right = box.left, box.right
        if cosine < 1:
            offsets = [u * cosine + v * sine for u in (left, right) for v in (box.bottom, box.top)]
            left, right = min(offsets), max(offsets)
        baseline = y.value * cosine - x.value * sine
        text = _decode_pdfium_char(raw.FPDFText_GetUnicode(text_page, index))
        if "\ud800" <= text <= "\udfff":
            if text >= "\udc00" and glyphs and high_surrogate:
                pair = (high_surrogate + text).encode("utf-16", "surrogatepass").decode("utf-16")
                glyphs[-1], high_surrogate = glyphs[-1]._replace(text=pair), ""
                continue
            high_surrogate, text = text if text < "\udc00" else "", "\ufffd"
        if (
            has_hidden_space
            and glyphs
            and 0 < left - glyphs[-1].right < 1.05 * WORD_GAP_EM * font_size
        ):
            glyphs[-1] = glyphs[-1]._replace(right=left - 1.05 * WORD_GAP_EM * font_size)
        has_hidden_space = False
        if math.isfinite(left + right + baseline + font_size):
            glyphs.append(Glyph(text, left, right, baseline, font_size, is_bold))
    return glyphs_by_angle


def _has_overhang(text_page: Any, space_index: int) -> bool:
    """Return whether a letter beside `space_index` extends into that space, as an "f" does.

    The loose box of such a letter covers its ink, and so hides the gap between two words.
    """
    from pypdfium2 import raw

    box = raw.FS_RECTF()
    left, right, bottom, top = (ctypes.c_double() for _ in range(4))
    for index in (space_index - 1, space_index + 1):
        if not 0x20 < raw.FPDFText_GetUnicode(text_page, index) < _FIRST_SHAPED_SCRIPT:
            continue
        raw.FPDFText_GetLooseCharBox(text_page, index, box)
        raw.FPDFText_GetCharBox(text_page, index, left, right, bottom, top)
        if (box.right - right.value if index < space_index else left.value - box.left) < 0.001:
            return True
    return False


def _decode_pdfium_char(code: int) -> str:
    """Return the character for PDFium's Unicode value `code`.

    Its line-end hyphen codes give "-", whitespace gives a space, and control or invalid codes give
    U+FFFD.
    """
    if code in _LINE_END_HYPHENS:
        return "-"
    if code in (0x9, 0xA, 0xD) or (0x20 <= code <= 0x10FFFF and chr(code).isspace()):
        return " "
    return chr(code) if 0x20 < code <= 0x10FFFF else "\ufffd"
