"""Builders of small PDF, DOCX, XLSX and zip files, for the tests and the benchmark."""

import io
import zipfile
from xml.sax.saxutils import escape

OFFICE_RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
FULL_PAGE_IMAGE = "q 612 0 0 792 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 80> EI Q"


def build_zip(members, compression=zipfile.ZIP_DEFLATED):
    """Return a zip archive of `members`, a mapping from names to strings or bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def draw_lines(lines, x=72, y=720, size=10, pitch=12, font="Courier"):
    """Return PDF operators that draw `lines` downwards. A Courier glyph is 0.6 em wide."""
    return "\n".join(
        f"BT /{font} {size} Tf {x} {y - index * pitch} Td <{line.encode('cp1252').hex()}> Tj ET"
        for index, line in enumerate(lines)
    )


def build_pdf(*page_contents, trailer="", catalog="", page_entries=""):
    """Return a PDF with a page for each content stream in `page_contents`."""
    fonts = " ".join(
        f"/{name} << /Type /Font /Subtype /Type1 /BaseFont /{name} /Encoding "
        "<< /BaseEncoding /WinAnsiEncoding /Differences [1 /fi] >> >>"
        for name in ("Courier", "Courier-Bold", "Times-Roman")
    )
    kids = " ".join(f"{3 + 2 * index} 0 R" for index in range(len(page_contents)))
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {catalog} >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(page_contents)} /MediaBox [0 0 612 792] "
        f"/Resources << /Font << {fonts} >> >> >>",
    ]
    for content in page_contents:
        objects += [
            f"<< /Type /Page /Parent 2 0 R /Contents {len(objects) + 2} 0 R {page_entries} >>",
            f"<< /Length {len(content)} >>\nstream\n{content}\nendstream",
        ]
    output, entries = io.StringIO(), []
    output.write("%PDF-1.4\n")
    for number, body in enumerate(objects, start=1):
        entries.append(f"{output.tell():010} 00000 n \n")
        output.write(f"{number} 0 obj\n{body}\nendobj\n")
    output.write(
        f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n{''.join(entries)}trailer\n"
        f"<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\nstartxref\n{output.tell()}\n%%EOF"
    )
    return output.getvalue().encode("ascii")


def build_relationships(targets):
    """Return a relationships part for `targets`, a list of (type, target) pairs."""
    elements = "".join(
        f'<Relationship Id="r{index}" Type="{OFFICE_RELATIONSHIPS}/{kind}" Target="{target}"/>'
        for index, (kind, target) in enumerate(targets)
    )
    namespace = "http://schemas.openxmlformats.org/package/2006/relationships"
    return f'<Relationships xmlns="{namespace}">{elements}</Relationships>'


def build_run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{escape(text)}</w:t></w:r>'


def build_paragraph(text):
    return f"<w:p>{build_run(text)}</w:p>"


def build_docx(body, prologue="", **parts):
    """Return a DOCX file with the XML `body`, and the XML of other `parts` by relationship type."""
    namespace = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    document = f"{prologue}<w:document {namespace}><w:body>{body}</w:body></w:document>"
    return build_zip(
        {
            "[Content_Types].xml": "<Types/>",
            "_rels/.rels": build_relationships([("officeDocument", "word/document.xml")]),
            "word/document.xml": document,
            "word/_rels/document.xml.rels": build_relationships((k, f"{k}.xml") for k in parts),
        }
        | {f"word/{k}.xml": f"<w:{k} {namespace}>{xml}</w:{k}>" for k, xml in parts.items()}
    )


def build_xlsx(sheets, hidden=()):
    """Return an XLSX file of `sheets`, from names to lists of rows or to the XML of the rows."""

    def build_cell(reference, value):
        if isinstance(value, str):
            text = f'<t xml:space="preserve">{escape(value)}</t>'
            return f'<c r="{reference}" t="inlineStr"><is>{text}</is></c>'
        return "" if value is None else f'<c r="{reference}"><v>{value}</v></c>'

    def build_row(number, row):
        cells = (build_cell(f"{chr(65 + i)}{number}", value) for i, value in enumerate(row))
        return f'<row r="{number}">{"".join(cells)}</row>'

    entries = "".join(
        f'<sheet name="{name}" sheetId="{index + 1}" r:id="r{index}" '
        f'state="{"hidden" if name in hidden else "visible"}"/>'
        for index, name in enumerate(sheets)
    )
    members = {
        "[Content_Types].xml": "<Types/>",
        "_rels/.rels": build_relationships([("officeDocument", "xl/workbook.xml")]),
        "xl/workbook.xml": (
            f'<workbook xmlns:r="{OFFICE_RELATIONSHIPS}"><sheets>{entries}</sheets></workbook>'
        ),
        "xl/_rels/workbook.xml.rels": build_relationships(
            ("worksheet", f"worksheets/sheet{index}.xml") for index in range(len(sheets))
        ),
        "xl/styles.xml": (
            '<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs></styleSheet>'
        ),
    }
    for index, rows in enumerate(sheets.values()):
        if not isinstance(rows, str):
            rows = "".join(build_row(number, row) for number, row in enumerate(rows, start=1))
        members[f"xl/worksheets/sheet{index}.xml"] = (
            f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
        )
    return build_zip(members)
