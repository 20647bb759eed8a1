"""DOCX: everything that Word displays with tracked changes accepted, and nothing else."""

import pytest
from document_files import build_docx, build_paragraph, build_run, build_zip

from polyspan.core.errors import DataError
from polyspan.formats.readers.archive import OLE_MAGIC
from polyspan.formats.readers.docx import extract_docx_text

A, B, C, D = map(build_paragraph, "ABCD")
TEXT_BOX = f"<w:txbxContent>{B}</w:txbxContent>"


def extract_text(data):
    return extract_docx_text(data).text


def build_table(*rows):
    cells = ("".join(f"<w:tc>{cell}</w:tc>" for cell in row) for row in rows)
    return f"<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in cells)}</w:tbl>"


CASES = {
    "runs": (f"<w:p>{build_run('K')}{build_run('öln & ')}{build_run('Bonn')}</w:p>", "Köln & Bonn"),
    "table": (A + build_table([B, C], [D + A]) + B, "A\n\nB\tC\n\nD\n\nA\n\nB"),
    "nested table": (build_table([A, build_table([B, C])], [D]), "A\n\nB\tC\n\nD"),
    "hyperlink and content control": (
        f"<w:sdt><w:sdtContent><w:p><w:hyperlink>{build_run('A')}</w:hyperlink></w:p>"
        "</w:sdtContent></w:sdt>",
        "A",
    ),
    "field": (f"<w:p><w:r><w:instrText>PAGE</w:instrText></w:r>{build_run('3')}</w:p>", "3"),
    "tracked changes": (
        f"<w:p><w:ins>{build_run('A')}</w:ins><w:del><w:r><w:delText>B</w:delText><w:tab/></w:r>"
        f"</w:del><w:moveFrom>{build_run('C')}</w:moveFrom><w:moveTo>{build_run('D')}</w:moveTo>"
        "</w:p>",
        "AD",
    ),
    "deleted paragraph mark": (
        f"<w:p><w:pPr><w:rPr><w:del/></w:rPr></w:pPr>{build_run('A ')}</w:p>{B}{C}", "A B\n\nC",
    ),
    "text box": (
        f"<w:p>{build_run('New ')}<w:r><mc:AlternateContent><mc:Choice>{TEXT_BOX}</mc:Choice>"
        f"<mc:Fallback>{TEXT_BOX}</mc:Fallback></mc:AlternateContent></w:r>{build_run('York')}</w:p>",
        "New York\n\nB",
    ),
    "special characters": (
        "<w:p><w:pPr><w:tabs><w:tab/></w:tabs></w:pPr><w:r><w:t>A</w:t><w:tab/><w:t>B</w:t><w:br/>"
        "<w:t>C</w:t><w:noBreakHyphen/><w:t>D</w:t><w:softHyphen/><w:t>E</w:t></w:r></w:p>",
        "A\tB\nC-DE",
    ),
    "hidden run": (
        f"<w:p>{build_run('A', '<w:vanish/>')}{build_run('B', '<w:vanish w:val="0"/>')}</w:p>", "B",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("body", "expected"), CASES.values(), ids=CASES)
def test_body_text(body, expected):
    assert extract_text(build_docx(body)) == expected


def test_headers_notes_and_footers_surround_the_body():
    data = build_docx(B, footer=D, footnotes=f"<w:footnote>{C}</w:footnote>", header=A)
    assert extract_text(data) == "A\n\nB\n\nC\n\nD"


def test_hidden_style_is_left_out():
    styles = '<w:style w:styleId="Secret"><w:rPr><w:vanish/></w:rPr></w:style>'
    body = f"<w:p>{build_run('B', '<w:rStyle w:val="Secret"/>')}{build_run('A')}</w:p>"
    assert extract_text(build_docx(body, styles=styles)) == "A"


def test_embedded_document_is_reported():
    (omission,) = extract_docx_text(build_docx(A, aFChunk=B)).omissions
    assert "word/aFChunk.xml" in omission


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (build_docx("<w:t>&x;</w:t>", '<!DOCTYPE d [<!ENTITY x "Rome">]>'), "DOCTYPE"),
        (build_docx("<w:p>"), "word/document.xml is not well-formed"),
        (build_docx(A)[:-40], "truncated"),
        (build_zip({"a.txt": "A"}), "no Word document"),
        (OLE_MAGIC + bytes(512), "password-protected"),
    ],
    ids=["entity", "xml", "truncated", "other zip", "encrypted"],
)
def test_invalid_file_names_the_cause(data, message):
    with pytest.raises(DataError, match=message):
        extract_text(data)
