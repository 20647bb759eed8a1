"""Document formats through `polyspan.read`: detection, spreadsheets, archives and bad files."""

import gzip
import random
import tempfile
import zipfile
from email.message import EmailMessage

import pytest
from document_files import (
    FULL_PAGE_IMAGE,
    build_docx,
    build_paragraph,
    build_pdf,
    build_xlsx,
    build_zip,
    draw_lines,
)

import polyspan
from polyspan import DataError, ReadOptions
from polyspan.formats.reader import read_file_bytes
from polyspan.formats.readers import archive

TEXT = "Jürgen Möhring was born in Köln."
MAIL_HEADER = "From: a@example.org\nContent-Type: text/plain; charset=utf-8\n\n"
FILES = {
    "a.pdf": build_pdf(draw_lines([TEXT])),
    "a.docx": build_docx(build_paragraph(TEXT)),
    "a.xlsx": build_xlsx({"Sheet": [["text"], [TEXT]]}),
    "a.html": f"<!DOCTYPE html><p>{TEXT}".encode(),
    "a.md": f"# {TEXT}".encode(),
    "a.eml": (MAIL_HEADER + TEXT).encode(),
    "a.mbox": f"From a@example.org Mon Jan  4 10:00:00 2027\n{MAIL_HEADER}{TEXT}".encode(),
    "a.zip": build_zip({"a.txt": TEXT}),
}


@pytest.fixture
def read_file(tmp_path, monkeypatch):
    """A function that saves `data` as `name`, and returns its documents and error messages."""
    monkeypatch.chdir(tmp_path)

    def read_file(name, data, **options):
        (tmp_path / name).write_bytes(data)
        errors = []
        documents = polyspan.read(name, reading=ReadOptions(**options), on_bad_record=errors.append)
        return list(documents), list(map(str, errors))

    return read_file


def get_texts(documents):
    return [document.text for document in documents]


@pytest.mark.parametrize("name", FILES)
def test_format_is_detected_by_suffix_or_content_and_inside_containers(read_file, name):
    expected = f"From:\ta@example.org\n\n{TEXT}" if name in ("a.eml", "a.mbox") else TEXT
    variants = {
        name.upper(): FILES[name],
        f"{name}.gz": gzip.compress(FILES[name]),
        "outer.zip": build_zip({name: FILES[name]}),
    }
    if name != "a.md":
        variants["download"] = FILES[name]
    for variant_name, data in variants.items():
        documents, errors = read_file(variant_name, data)
        assert (get_texts(documents), errors) == ([expected], [])
        assert list(read_file_bytes(data, variant_name)) == documents


@pytest.mark.parametrize("name", FILES)
def test_corrupt_file_gives_documents_or_located_errors(read_file, name):
    generator = random.Random(0)
    original = FILES[name]
    for _ in range(60):
        data = bytearray(
            original[: generator.choice([None, generator.randrange(1, len(original))])]
        )
        for _ in range(3):
            data[generator.randrange(len(data))] = generator.randrange(256)
        _, errors = read_file(name, bytes(data))
        assert all(error.startswith(name) for error in errors)


@pytest.mark.parametrize("name", ["a.html", "a.md", "a.eml"])
def test_text_format_keeps_the_markup(read_file, name):
    assert get_texts(read_file(name, FILES[name], format="text")[0]) == [FILES[name].decode()]


def test_txt_file_keeps_the_markup(read_file):
    assert get_texts(read_file("a.txt", FILES["a.html"])[0]) == [FILES["a.html"].decode()]


def test_scanned_page_is_a_bad_record_after_the_document(read_file):
    (document,), (error,) = read_file("a.pdf", build_pdf(FULL_PAGE_IMAGE, draw_lines([TEXT])))
    assert list(document.page_spans) == [(0, 0), (0, len(TEXT))]
    assert error.startswith("a.pdf: page 1: no usable text layer")


@pytest.mark.parametrize(
    ("declaration", "text", "codec"),
    [
        ('<meta charset="iso-8859-1">', "“Köln”", "cp1252"),
        ('<meta http-equiv=Content-Type content="text/html; charset=koi8-r">', "Рим", "koi8-r"),
        ('<?xml version="1.0" encoding="Shift_JIS"?>', "髙橋", "cp932"),
        ('<meta charset="iso-8859-1">', "Łódź", "utf-16"),
        ('<meta charset="utf-16">', "Łódź", "utf-8"),
    ],
)
def test_html_charset(read_file, declaration, text, codec):
    assert get_texts(read_file("a.html", f"{declaration}<p>{text}".encode(codec))[0]) == [text]


@pytest.mark.parametrize(
    "markup", ["<div>" * 6000, "".join(f"<p><font size={size}>A" for size in range(60))],
    ids=["depth", "formatting"],
)  # fmt: skip
def test_html_with_too_many_unclosed_tags_is_refused(read_file, markup):
    assert "too many unclosed tags" in read_file("a.html", markup.encode())[1][0]


def test_sheet_with_text_column_is_read_like_csv(read_file):
    rows = [["Survey"], [], ["ID", " Text", "score"], [7, "A\nB", 0.1], [], [8, TEXT, None]]
    documents, errors = read_file("a.xlsx", build_xlsx({"S": rows}))
    assert (documents, errors) == read_file(
        "a.csv", f'id,text,score\n7,"A\nB",0.1\n8,{TEXT},'.encode()
    )
    assert [document.place for document in documents] == ["a.xlsx[S]:4", "a.xlsx[S]:6"]


def test_other_visible_sheets_are_one_document_each(read_file):
    sheets = {
        "People": [["Name", "City"], ["Ann Lee", None, "Rome", 3]],
        "Dates": '<row r="3"><c r="B3" s="1"><v>45000</v></c></row>',
        "Empty": [],
        "Secret": [["Carl"]],
    }
    documents, _ = read_file("a.xlsx", build_xlsx(sheets, hidden=["Secret"]))
    assert [(document.id, document.text) for document in documents] == [
        ("a.xlsx[People]", "Name\tCity\n\nAnn Lee\tRome\t3"),
        ("a.xlsx[Dates]", "2023-03-15"),
    ]


def test_row_numbers_count_leading_empty_rows(read_file):
    (document,), _ = read_file("a.xlsx", build_xlsx({"S": [[], [], [None, "text"], [None, "A"]]}))
    assert (document.text, document.place, document.extra) == ("A", "a.xlsx[S]:4", {})


def test_missing_text_field_is_an_error(read_file):
    documents, (error,) = read_file("a.xlsx", FILES["a.xlsx"], text_field="body")
    assert (documents, "no sheet has a column named 'body'" in error) == ([], True)


@pytest.mark.parametrize(
    "last_row",
    [
        '<row><c r="XFD1048576"><v>1</v></c></row>',
        f'<row r="1048576">{"<c/>" * 16_383}<c><v>1</v></c></row>',
    ],
    ids=["reference", "position"],
)
def test_sheet_with_a_distant_cell_is_refused(read_file, last_row):
    data = build_xlsx({"S": f'<row><c r="A1"><v>1</v></c></row>{last_row}'})
    assert "1,048,576 rows and 16,384 columns" in read_file("a.xlsx", data)[1][0]


def test_distant_cell_that_is_only_formatted_is_ignored(read_file):
    rows = '<row><c r="A1"><v>1</v></c></row><row><c r="XFD1048576" s="1"/></row>'
    assert get_texts(read_file("a.xlsx", build_xlsx({"S": rows}))[0]) == ["1"]


def test_archive_is_read_like_its_directory(read_file, tmp_path):
    members = {
        "brat/a.txt": "Ann Lee left.",
        "brat/a.ann": "T1\tPER 0 7\tAnn Lee\nT2\tPER 90 99\tNobody\n",
        "doccano/anna.jsonl": '{"id": 1, "text": "Ann left.", "label": [[0, 3, "PER"]]}\n',
        "doccano/ben.jsonl": '{"id": 1, "text": "Ann left.", "label": [[0, 3, "PER"]]}\nnot JSON\n',
        "b.md": "*B*",
        "__MACOSX/._b.md": "\0\0",
        ".DS_Store": "\0\0",
    }
    options = {"rename": {"PER": "LOC", "LOC": "ORG"}}
    actual = read_file("data", build_zip(members), **options)
    (tmp_path / "data").rename("data.zip")
    with zipfile.ZipFile("data.zip") as zip_file:
        zip_file.extractall("data")
    errors = []
    expected = list(
        polyspan.read("data", reading=ReadOptions(**options), on_bad_record=errors.append)
    )
    assert actual == (expected, list(map(str, errors)))
    assert [document.place for document in actual[0]] == [document.place for document in expected]
    assert (len(expected), len(errors)) == (3, 1)


def test_named_format_applies_to_the_members(read_file):
    documents, _ = read_file("a.zip", build_zip({"a.txt": "A\nB"}), format="lines")
    assert [(document.id, document.text) for document in documents] == [
        ("a.zip/a.txt:1", "A"), ("a.zip/a.txt:2", "B"),
    ]  # fmt: skip


def test_member_names_stay_inside_the_temporary_directory(read_file, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    members = {"../../a.txt": "A", "/a.txt": "B", "c\\d.txt": "C", f"{'e' * 300}.txt": "D"}
    documents, errors = read_file("a.zip", build_zip(members))
    assert (sorted(get_texts(documents)), errors) == (list("ABCD"), [])
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.zip", "temporary"]


def test_corrupt_member_costs_no_other_member(read_file):
    data = build_zip({"a.txt": "AAAA", "b.txt": "B"}, zipfile.ZIP_STORED).replace(b"AAAA", b"AAAX")
    documents, (error,) = read_file("a.zip", data)
    assert get_texts(documents) == ["B"]
    assert error.startswith("a.zip/a.txt: the zip container is corrupt")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (dict.fromkeys("abcdefghijk", ""), "11 members"),
        ({"a.txt": "A" * 6000}, "expands to 6,000 bytes"),
        ({"a.txt.gz": gzip.compress(b"A" * 6000)}, "expands to"),
        ({f"{i}.docx": build_docx(build_paragraph("A" * 2000)) for i in range(2)}, "expands to"),
        ({"mimetype": "application/vnd.oasis.opendocument.text"}, "not supported"),
    ],
    ids=["members", "bytes", "compressed member", "office members", "other document"],
)
def test_archive_is_refused_before_any_document(read_file, monkeypatch, members, message):
    monkeypatch.setattr(archive, "MAX_ARCHIVE_MEMBERS", 10)
    monkeypatch.setattr(archive, "MAX_ARCHIVE_BYTES", 5000)
    documents, (error,) = read_file("a.zip", build_zip(members))
    assert documents == []
    assert error.startswith("a.zip: ")
    assert message in error


def test_nested_archives_share_the_size_limit(read_file, monkeypatch):
    monkeypatch.setattr(archive, "MAX_ARCHIVE_BYTES", 5000)
    inner = build_zip({"a.txt": "A" * 3000})
    documents, (error,) = read_file("a.zip", build_zip({"1.zip": inner, "2.zip": inner}))
    assert [document.id for document in documents] == ["a.zip/1.zip/a.txt"]
    assert error.startswith("a.zip/2.zip: the file expands to")


def test_nesting_limit(read_file):
    data = build_zip({"b.zip": build_zip({"c.zip": FILES["a.zip"]})})
    assert get_texts(read_file("a.zip", data)[0]) == [TEXT]
    assert "nested" in read_file("a.zip", build_zip({"a.zip": data}))[1][0]


def test_encrypted_archive_names_the_cause(read_file):
    data = bytearray(FILES["a.zip"])
    data[data.index(b"PK\x01\x02") + 8] |= 1
    assert "encrypted" in read_file("a.zip", bytes(data))[1][0]


def test_first_bad_member_raises_without_a_handler():
    with pytest.raises(DataError, match=r"^a\.zip/b\.pdf: the file is corrupt"):
        list(read_file_bytes(build_zip({"b.pdf": "%PDF-1.4"}), "a.zip"))


def test_message_has_headers_html_body_and_attachments(read_file):
    message = EmailMessage()
    message["From"] = '"Möhring, Jürgen" <j@example.org>'
    message["To"] = "Ann Lee <a@example.org>, b@example.org"
    message["Subject"] = "Grüße aus Köln"
    message["X-Mailer"] = "Hidden"
    message.set_content("View this in a browser.")
    message.add_alternative(f"<p>{TEXT}</p><p>Bye</p>", subtype="html", charset="iso-8859-1")
    message.get_payload(1).add_related(b"\x89PNG\0\0", "image", "png", cid="<logo>")
    message.add_attachment(FILES["a.pdf"], "application", "pdf", filename="a.pdf")
    message.add_attachment("Рим", charset="koi8-r", filename="b.txt")
    message.add_attachment(b"\xff\xd8\xff\0\0", "image", "jpeg", filename="c.jpg")
    documents, (error,) = read_file("a.eml", message.as_bytes())
    assert {document.id: document.text for document in documents} == {
        "a.eml": "Grüße aus Köln\n\nFrom:\tMöhring, Jürgen <j@example.org>\n\n"
        f"To:\tAnn Lee <a@example.org>\tb@example.org\n\n{TEXT}\n\nBye",
        "a.eml/a.pdf": TEXT,
        "a.eml/b.txt": "Рим\n",
    }
    assert error.startswith("a.eml/c.jpg: ")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (b"Content-Type: text/plain; format=flowed\r\n\r\nNew \r\nYork\r\nB", "New York\nB"),
        (b"Subject: S\n\nA\n> New\n> York\n>> B", "S\n\nA\n\nNew\nYork\n\nB"),
        (b"Subject: K\xc3\xb6ln\n\nK\xc3\xb6ln", "Köln\n\nKöln"),
        (b"Content-Type: text/plain; charset=ks_c_5601-1987\n\n\xbc\xad\xbf\xef", "서울"),
        (b"Content-Type: message/rfc822\n\nSubject: S\n\nA", "S\n\nA"),
        (b"To: Ann Lee; Bo Li\n\nA", "To:\tAnn Lee; Bo Li\n\nA"),
    ],
    ids=["flowed", "quoted", "undeclared", "charset alias", "forwarded", "names only"],
)
def test_message_text(read_file, message, expected):
    documents, errors = read_file("a.eml", message)
    assert (get_texts(documents), errors) == ([expected], [])


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (b"Subject: S\n\nK\xf6ln", "--encoding"),
        (b"Content-Type: multipart/encrypted; boundary=b\n\n--b\n\nA\n--b--", "encrypted"),
        (b"Content-Type: multipart/mixed; boundary=b\n\nA", "boundary"),
        (b"Content-Type: text/plain" + b";a=b" * 3000 + b"\n\nA", "limit"),
        (b"Just a note.", "no mail header"),
    ],
    ids=["encoding", "encrypted", "boundary", "long header", "no header"],
)
def test_unreadable_message_names_the_cause(read_file, message, cause):
    assert cause in read_file("a.eml", message)[1][0]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_mbox_has_a_document_for_each_message(read_file, line_end):
    separator = b"From a@example.org Mon Jan  4 10:00:00 2027\n"
    messages = [b"Subject: A\n\n>From Rome\nFrom Oslo\n\n", b"Subject: \xff\n\n", b"Subject: C\n"]
    documents, (error,) = read_file(
        "a.mbox", (separator + separator.join(messages)).replace(b"\n", line_end)
    )
    assert [(document.id, document.text) for document in documents] == [
        ("a.mbox:1", "A\n\nFrom Rome\nFrom Oslo"), ("a.mbox:10", "C"),
    ]  # fmt: skip
    assert error.startswith("a.mbox:7: ")
