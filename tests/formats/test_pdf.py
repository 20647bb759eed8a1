"""PDF: layout from geometry, page spans, and files without a usable text layer."""

import random
import textwrap

import pytest
from document_files import FULL_PAGE_IMAGE, build_pdf, draw_lines

from polyspan.core.errors import DataError
from polyspan.formats.readers import pdf
from polyspan.formats.readers.pdf import extract_pdf_text

PROSE = (
    "Nora Whitlock was born in Leeds and moved to New York, where the Royal Bank of Scotland "
    "employed her until Owen Tolhurst founded Tolhurst Marine Engineering in the north of France."
)
LINES = textwrap.wrap(PROSE, 36)


def extract_text(*page_contents):
    return extract_pdf_text(build_pdf(*page_contents)).text


def test_headings_and_paragraphs_are_blocks():
    content = [
        draw_lines(["A heading that is as wide as a line"], y=732, font="Courier-Bold"),
        draw_lines(LINES),
        draw_lines(LINES, y=630),
    ]
    assert extract_text(" ".join(content)).split("\n\n") == [
        "A heading that is as wide as a line", PROSE, PROSE,
    ]  # fmt: skip


@pytest.mark.parametrize("pitch", [11, 12, 18, 24])
@pytest.mark.parametrize("width", [25, 40, 75])
def test_wrapped_prose_is_one_block_at_any_width_and_line_spacing(width, pitch):
    assert extract_text(draw_lines(textwrap.wrap(PROSE, width), pitch=pitch)) == PROSE


@pytest.mark.parametrize(
    ("first_line_end", "second_line_start", "expected"),
    [
        ("Mar-", "seille", "Marseille"),
        ("Jean-", "Paul", "Jean-Paul"),
        ("UNES-", "CO", "UNESCO"),
        ("COVID-", "19", "COVID-19"),
        ("well-", "known", "well-known"),
        ("Paris -", "a", "Paris - a"),
    ],
)
def test_hyphen_is_removed_only_if_it_marks_a_wrap(first_line_end, second_line_start, expected):
    start = "The well-known author wrote about "
    content = draw_lines([start + first_line_end, f"{second_line_start} twice."])
    assert extract_text(content) == f"{start}{expected} twice."


def test_list_items_and_short_lines_are_blocks():
    lines = ["• Nora Whitlock of the Bank of England", "• Owen Tolhurst", "Ann Lee", "Carl Bexley"]
    assert extract_text(draw_lines(lines)).split("\n\n") == lines


def test_table_cells_are_separated_and_a_wrapped_cell_is_whole():
    cells = [
        draw_lines(["Nora Whitlock"]),
        draw_lines(["Royal Bank of", "Scotland"], x=170),
        draw_lines(["Leeds"], x=270),
        draw_lines(["Ann Lee"], y=690),
        draw_lines(["Siemens"], x=170, y=690),
        draw_lines(["Rome"], x=270, y=690),
    ]
    assert extract_text(" ".join(cells)) == (
        "Nora Whitlock\tRoyal Bank of Scotland\tLeeds\n\nAnn Lee\tSiemens\tRome"
    )


def test_lines_directly_above_and_below_a_row_are_not_in_its_cells():
    content = [
        draw_lines(["Our offices", "Ann Lee"]),
        draw_lines(["New York"], x=200, y=708),
        draw_lines(["Carl Bexley wrote this page."], y=696),
    ]
    assert extract_text(" ".join(content)) == (
        "Our offices\n\nAnn Lee\tNew York\n\nCarl Bexley wrote this page."
    )


def test_rule_separates_cells_that_are_closer_than_a_space():
    content = f"{draw_lines(['Ann Lee'])} {draw_lines(['Rome'], x=118)}"
    assert extract_text(content) == "Ann Lee Rome"
    assert extract_text(f"{content} 116 715 0.5 15 re f") == "Ann Lee\tRome"


@pytest.mark.parametrize("is_drawn_by_row", [False, True])
def test_two_columns_are_in_reading_order(is_drawn_by_row):
    text = " ".join([PROSE] * 4)
    lines = textwrap.wrap(text, 36)
    row_count = len(lines) // 2 + 1
    positions = [divmod(index, row_count) for index in range(len(lines))]
    operators = {
        (row, column): draw_lines([line], x=72 + 240 * column, y=720 - 12 * row)
        for line, (column, row) in zip(lines, positions, strict=True)
    }
    order = sorted(operators) if is_drawn_by_row else operators
    assert extract_text(" ".join(operators[key] for key in order)) == text


def test_paragraph_continues_across_a_page_break_with_header_and_footer():
    pages = [
        " ".join([draw_lines(["Acme Ltd"], y=760), draw_lines(lines), draw_lines([number], y=40)])
        for number, lines in (("1", LINES[:2]), ("2", LINES[2:]))
    ]
    text, page_spans, _ = extract_pdf_text(build_pdf(*pages))
    assert text == f"Acme Ltd\n\n1\n\n{PROSE}\n\nAcme Ltd\n\n2"
    assert [text[start:end] for start, end in page_spans] == [
        f"Acme Ltd\n\n1\n\n{' '.join(LINES[:2])}",
        f"{' '.join(LINES[2:])}\n\nAcme Ltd\n\n2",
    ]


@pytest.mark.parametrize("seed", range(30))
def test_random_layout_loses_no_word_and_page_spans_are_ordered(seed):
    generator = random.Random(seed)
    pages, words = [], []
    for page_index in range(generator.randint(1, 5)):
        operators = []
        for row in generator.sample(range(40), generator.choice([0, 1, 3, 12])):
            line = [f"{generator.choice('wW')}{page_index}x{row}x{i}" for i in range(row % 5 + 1)]
            words += line
            x, size = generator.choice([72, 90, 320]), generator.choice([8, 10, 10])
            operators.append(draw_lines([" ".join(line)], x=x, y=720 - 13 * row, size=size))
        pages.append(" ".join(operators))
    text, page_spans, _ = extract_pdf_text(build_pdf(*pages))
    assert sorted(text.split()) == sorted(words)
    offsets = [offset for span in page_spans for offset in span]
    assert offsets == sorted(offsets)
    assert len(page_spans) == len(pages)
    assert [word for start, end in page_spans for word in text[start:end].split()] == text.split()


def test_ligature_is_expanded():
    assert extract_text(draw_lines(["Shef\x01eld"], font="Times-Roman")) == "Sheffield"


def test_word_gap_without_a_space_glyph_is_a_space():
    content = "BT /Times-Roman 10 Tf 72 720 Td [(Bank)-250(of)-250(W)80(ales)] TJ ET"
    assert extract_text(content) == "Bank of Wales"


def test_letter_spacing_splits_no_word_and_a_dot_leader_joins_none():
    assert extract_text(f"2.5 Tc {draw_lines(['ANN LEE'], font='Times-Roman')}") == "ANN LEE"
    content = f"BT /Times-Roman 10 Tf 72 720 Td [(Ann)-250(Lee){'-300(.)' * 40}] TJ ET"
    assert extract_text(content).startswith("Ann Lee . .")


def test_footnote_number_is_a_superscript():
    content = f"{draw_lines(['Ann Lee'])} {draw_lines(['12'], x=114, y=724, size=7)}"
    assert extract_text(content) == "Ann Lee¹²"


def test_rotated_text_is_read_along_its_baseline():
    assert extract_text(f"0 1 -1 0 792 0 cm {draw_lines(LINES, y=600)}") == PROSE


def test_form_field_values_are_read():
    field = (
        "<< /Type /Annot /Subtype /Widget /FT /Tx /T (name) /V (Ann Lee) /F 4 "
        "/Rect [150 715 300 731] /DA (/Helv 10 Tf 0 g) >>"
    )
    data = build_pdf(
        draw_lines(["Name"]),
        catalog="/AcroForm << /Fields [] /NeedAppearances true >>",
        page_entries=f"/Annots [{field}]",
    )
    assert extract_pdf_text(data).text == "Name\tAnn Lee"


def test_browser_output_has_logical_order_in_complex_scripts(browser):
    paragraphs = [
        ("rtl", "ولد نجيب محفوظ في القاهرة عام 1911، وعمل في Google Cloud (الأمريكية) مع السلام."),
        ("rtl", "דוד בן-גוריון נולד ב-16 באוקטובר 1886 ועבד עם Albert Einstein בתל אביב."),
        ("ltr", "He met דוד בן גוריון in Haifa."),
        ("ltr", PROSE),
    ]
    page = browser.new_page()
    page.set_content(
        "<body style='width: 400px; font-family: DejaVu Sans'>"
        + "".join(f"<p dir={direction}>{text}</p>" for direction, text in paragraphs)
    )
    assert extract_pdf_text(page.pdf()).text.split("\n\n") == [text for _, text in paragraphs]


@pytest.mark.parametrize("stamp", ["", draw_lines(["Scanned with an app"], y=20)])
def test_scanned_pdf_names_the_cause(stamp):
    with pytest.raises(DataError, match=r"no usable text layer.*scan.*OCR"):
        extract_text(f"{FULL_PAGE_IMAGE} {stamp}")


def test_scanned_pages_among_text_pages_are_reported_and_blank_pages_are_not():
    data = build_pdf("", draw_lines(["Ann Lee"]), *[FULL_PAGE_IMAGE] * 2, "", FULL_PAGE_IMAGE)
    text, page_spans, (omission,) = extract_pdf_text(data)
    assert (text, page_spans) == ("Ann Lee", [(0, 0), (0, 7), *[(7, 7)] * 4])
    assert omission.startswith("pages 3-4, 6: no usable text layer")


def test_invisible_ocr_layer_is_read():
    result = extract_pdf_text(build_pdf(f"{FULL_PAGE_IMAGE} 3 Tr {draw_lines(LINES)}"))
    assert (result.text, result.omissions) == (PROSE, [])


def test_encrypted_pdf_names_the_cause():
    key = f"<{'ab' * 32}>"
    trailer = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -1 /O {key} /U {key} >> /ID [<00> <00>]"
    with pytest.raises(DataError, match=r"encrypted.*password"):
        extract_pdf_text(build_pdf(draw_lines(LINES), trailer=trailer))


def test_page_limit(monkeypatch):
    monkeypatch.setattr(pdf, "MAX_PDF_PAGES", 2)
    with pytest.raises(DataError, match="3 pages, and the limit is 2"):
        extract_text("", "", "")
