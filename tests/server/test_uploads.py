"""`POST /extract?filename=NAME`, with real parser subprocesses."""

import asyncio
import io
import json
import sys
import tempfile

import pyarrow
import pyarrow.parquet
import pytest
from document_files import build_docx, build_paragraph, build_pdf, build_zip, draw_lines
from fastapi import HTTPException
from starlette.testclient import TestClient

import polyspan
from polyspan.server import uploads
from polyspan.server.app import create_app

TEXT = "Ada was born in Oslo."
IMAGE_PAGE = "q 612 0 0 792 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"


def build_parquet():
    pyarrow.parquet.write_table(pyarrow.table({"text": [TEXT]}), buffer := io.BytesIO())
    return buffer.getvalue()


FILES = {
    "report.pdf": build_pdf(draw_lines([TEXT]), draw_lines([TEXT])),
    "letter.docx": build_docx(build_paragraph(TEXT)),
    "page.html": f"<script>{' ' * 20_000}</script><p>{TEXT}".encode(),  # over the JSON limit
    "windows.txt": f"{TEXT}\r\n\r\n{TEXT}\r\n".encode(),
    "rows.csv": f"text,html\n{TEXT},<b>\n{TEXT},<i>\n".encode(),
    "rows.parquet": build_parquet(),
    "files.zip": build_zip({"a.md": f"# {TEXT}", "b.txt": TEXT}),
}


@pytest.fixture(scope="module")
def upload(extractor):
    app = create_app({"m": extractor}, polyspan.ServerOptions(max_body_bytes=5000))
    with TestClient(app, "http://localhost") as client:
        yield lambda filename, data, **parameters: client.post(
            "/extract", params={"filename": filename, **parameters}, content=data
        )


@pytest.mark.parametrize("filename", FILES)
def test_upload_matches_extraction_from_disk(upload, extractor, tmp_path, monkeypatch, filename):
    monkeypatch.chdir(tmp_path)
    (tmp_path / filename).write_bytes(FILES[filename])
    polyspan.extract(filename, output := io.StringIO(), model=extractor)
    expected = list(map(json.loads, output.getvalue().splitlines()))
    assert upload(filename, FILES[filename]).json() == expected
    assert expected[0]["relations"][0]["label"] == "born_in"


def test_query_parameters_apply_to_a_file(upload):
    entities = [{"start": 3, "end": 6, "label": "PER"}]
    data = json.dumps({"body": f"😀. {TEXT}", "entities": entities}, ensure_ascii=False)
    parameters = {"text_field": "body", "language": "en", "html": True}
    (record,) = upload(
        "../../a.jsonl", data.encode(), offsets="utf-16", given_entities=True, **parameters
    ).json()
    assert [(entity["start"], entity["text"]) for entity in record["entities"]] == [(4, "Ada")]
    assert record["language"] == "en" and "<mark" in record["html"]
    assert upload("a.txt", "René".encode("cp1252"), encoding="cp1252").json()[0]["text"] == "René"


def test_unreadable_parts_are_reported_with_the_result(upload):
    (record,) = upload("mixed.pdf", build_pdf(draw_lines([TEXT]), IMAGE_PAGE)).json()
    (message,) = record["skipped_input"]
    assert TEXT in record["text"] and message.startswith("mixed.pdf: page 2")


@pytest.mark.parametrize(
    ("filename", "data", "status", "expected"),
    [
        ("scan.pdf", build_pdf(IMAGE_PAGE), 422, "scan.pdf: the PDF has no usable text layer"),
        ("broken.docx", FILES["letter.docx"][:200], 422, "broken.docx"),
        ("rows.csv", b"body,id\nAda,1\n", 422, "the query parameter text_field"),
        ("annotation.conf", b"[entities]", 422, "annotation.conf: "),
        ("large.pdf", b" " * 100_001, 413, "The file is over the limit of 100,000 bytes"),
        ("long.zip", build_zip({"a.txt": TEXT * 1000}), 413, "over the limit of 5,000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_gets_the_status_and_cause(upload, filename, data, status, expected):
    response = upload(filename, data)
    assert response.status_code == status and expected in response.json()["detail"]


@pytest.mark.skipif(sys.platform != "linux", reason="the memory limit is enforced on Linux only")
def test_memory_limit_stops_the_parser(monkeypatch):
    monkeypatch.setattr(uploads, "_MAX_MEMORY_BYTES", 200_000_000)
    entities = [{"start": start, "end": 100_000, "label": "X"} for start in range(5000)]
    data = json.dumps({"text": "a" * 100_000, "entities": entities}).encode()
    with pytest.raises(HTTPException, match=r"413.*bytes of memory"):
        asyncio.run(uploads.UploadConverter(10**6).convert_file(data, "a.jsonl", None, None))


@pytest.mark.parametrize("cause", ["timeout", "cancellation", "crash"])
def test_interrupted_parser_leaves_no_process_or_file(tmp_path, monkeypatch, cause):
    processes, create_process = [], asyncio.create_subprocess_exec

    async def create_interrupted_process(*arguments, **options):
        processes.append(await create_process(*arguments, **options))
        if cause == "crash":
            processes[0].kill()
        elif cause == "cancellation":
            asyncio.current_task().cancel()
        return processes[0]

    monkeypatch.setattr(asyncio, "create_subprocess_exec", create_interrupted_process)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    if cause == "timeout":
        monkeypatch.setattr(uploads, "_TIMEOUT_SECONDS", 0)
    with pytest.raises((HTTPException, asyncio.CancelledError)) as error_info:
        asyncio.run(uploads.UploadConverter(5000).convert_file(b"Ada", "a.txt", None, None))
    expected = {"timeout": "took over", "cancellation": "CancelledError", "crash": "crashed"}
    assert expected[cause] in repr(error_info.value)
    assert processes[0].returncode != 0 and processes[0].returncode is not None
    assert not list(tmp_path.iterdir())
