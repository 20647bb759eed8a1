import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import toy
from hypothesis import given
from serving import read_response, serving
from starlette.testclient import TestClient

import polyspan
from polyspan import ServerOptions
from polyspan.formats.utf16 import convert_offsets_from_utf16, convert_offsets_to_utf16
from polyspan.server.app import create_app
from polyspan.server.extract_endpoint import _run_queries
from polyspan.server.scheduler import Scheduler

BORN = {"text": "Ada was born in Oslo."}


@pytest.fixture(scope="module")
def server(model, fast_model):
    with serving("-m", model, "-m", f"quick={fast_model}", "--max-body-bytes", 5000) as running:
        yield running


def predict_record(extractor, record, **options):
    return polyspan.to_record(extractor(polyspan.from_record(record), **options))


def start_request(server, body):
    """Send all but the last byte of `body`, after the handler has started to read it."""
    connection = server.connect()
    headers = {"Content-Length": len(body), "Expect": "100-continue"}
    connection.request("POST", "/extract", headers=headers)
    assert b"100 Continue" in connection.sock.recv(1024)
    connection.send(body[:-1])
    return connection


def test_response_matches_the_library_and_the_request_shape(server, extractor, fast_model):
    record = BORN | {"id": 7, "source": {"page": 3}}
    assert server.call("/extract", record).body == predict_record(extractor, record)
    assert server.call("/extract", []).body == []
    records = [BORN, {"text": ""}, {"text": "\ud83d Ivo"}]
    actual = server.call("/extract?model=quick", records).body
    assert actual == [predict_record(polyspan.load(fast_model), record) for record in records]


def test_concurrent_responses_match_their_requests(server, extractor):
    records = [
        {"id": index, "text": document.text} for index, document in enumerate(toy.make_corpus(100))
    ]
    with ThreadPoolExecutor(16) as pool:
        actual = list(pool.map(lambda record: server.call("/extract", record).body, records))
    assert actual == [predict_record(extractor, record) for record in records]


def test_strings_are_records_with_only_text(server, extractor):
    expected = predict_record(extractor, BORN)
    assert server.call("/extract", BORN["text"]).body == expected
    assert server.call("/extract", [BORN["text"], BORN]).body == [expected] * 2
    records = server.call("/extract?language=de", ["Ada", BORN | {"language": "en"}]).body
    assert [record["language"] for record in records] == ["de", "en"]


@pytest.mark.parametrize(
    ("query", "expected_labels", "relation_count"),
    [
        ("labels=PER,%20LOC&relation_labels=born_in&threshold=0.1", ["PER", "LOC"], 1),
        ("labels=ORG&labels=LOC", ["LOC"], 0),
        ("relation_labels=", ["PER", "LOC"], 0),
        ("labels=", [], 0),
        ("threshold=1", [], 0),
    ],
)
def test_query_parameters_control_the_results(server, query, expected_labels, relation_count):
    record = server.call(f"/extract?{query}", BORN).body
    assert [entity["label"] for entity in record["entities"]] == expected_labels
    assert len(record["relations"]) == relation_count


def test_request_gazetteer_replaces_the_server_gazetteer(model, tmp_path):
    def get_labels(query, body):
        (record,) = server.call(f"/extract?{query}", body).body
        return [entity["label"] for entity in record["entities"]]

    (tmp_path / "names.csv").write_text("Oslo,CITY\n")
    envelope = {"documents": [BORN], "gazetteer": {"Ada": "AUTHOR"}}
    given = BORN | {"entities": [{"start": 16, "end": 20, "label": "LOC"}]}
    with serving("-m", model, "--gazetteer", tmp_path / "names.csv") as server:
        assert get_labels("", envelope) == ["AUTHOR", "LOC"]
        assert get_labels("labels=AUTHOR", envelope) == ["AUTHOR"]
        assert get_labels("", [BORN]) == ["PER", "CITY"]
        assert get_labels("", envelope | {"gazetteer": {}}) == ["PER", "LOC"]
        assert get_labels("given_entities=true", [given]) == ["LOC"]
        assert server.call("/models").body["joint"]["entities"] == ["LOC", "ORG", "PER", "CITY"]


def test_equal_options_share_a_batch_but_not_a_gazetteer(extractor, monkeypatch):
    submissions, submit = [], Scheduler.submit

    def record_submission(scheduler, query, byte_count, batch_key):
        submissions.append((query, batch_key))
        return submit(scheduler, query, byte_count, batch_key)

    monkeypatch.setattr(Scheduler, "submit", record_submission)
    requests = [
        ("labels=PER,LOC&threshold=0.5", [BORN]),
        ("labels=LOC&labels=PER&threshold=.50", {"documents": [BORN], "gazetteer": {"Ada": "LOC"}}),
        ("threshold=0.5&labels=LOC,PER&html=true", BORN),
        ("labels=PER,LOC", BORN),
    ]
    with TestClient(create_app({"m": extractor}, ServerOptions()), "http://localhost") as client:
        expected = [client.post(f"/extract?{query}", json=body).content for query, body in requests]
    queries, keys = zip(*submissions, strict=True)
    assert keys[0] == keys[1] == keys[2] != keys[3] and expected[0] != expected[1]
    assert [result.content for result in _run_queries(queries[:3], lambda: None)] == expected[:3]


def test_rendering_does_not_overwrite_an_input_field(server):
    record = server.call("/extract?html=true", BORN | {"html": "<b>", "input_html": 1}).body
    assert record["html"].startswith("<article>")
    assert (record["input_html"], record["input_input_html"]) == (1, "<b>")
    assert server.call("/extract", BORN | {"html": "<b>"}).body["html"] == "<b>"
    assert "input_html" not in server.call("/extract?html=true", BORN).body


def test_documented_examples_are_accepted(server):
    operation = server.call("/openapi.json").body["paths"]["/extract"]["post"]
    examples = operation["requestBody"]["content"]["application/json"]["examples"].values()
    assert [server.call("/extract", example["value"]).status for example in examples] == [200] * 4


@pytest.mark.parametrize("width", [390, 1200])
def test_documentation_page_is_self_contained(server, browser, width):
    page, urls, errors = browser.new_page(viewport={"width": width, "height": 800}), [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("console", lambda message: errors.append(message.text))  # reports CSP violations
    origin = f"http://127.0.0.1:{server.port}"
    assert "content-security-policy" in page.goto(f"{origin}/docs").headers
    text = page.inner_text("main")
    assert all(name in text for name in ("/models", "relation_labels", "relations[].evidence"))
    assert len(urls) == 3 and all(url.startswith(origin) for url in urls) and not errors
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.close()


def test_utf16_offsets_apply_to_request_and_response(server):
    entities = [{"start": 6, "end": 9, "label": "PER"}, {"start": 22, "end": 26, "label": "LOC"}]
    record = {"text": "😀😀. " + BORN["text"], "entities": entities}
    actual = server.call("/extract?offsets=utf-16&given_entities=true", record).body
    assert [(entity["start"], entity["text"]) for entity in actual["entities"]] == [
        (6, "Ada"),
        (22, "Oslo"),
    ]
    assert [relation["label"] for relation in actual["relations"]] == ["born_in"]
    entities[0]["start"] = 1
    assert "divides a character" in server.call("/extract?offsets=utf-16", record).body["detail"]


@given(toy.edge_case_texts())
def test_utf16_offsets_match_the_encoder(text):
    record = {"text": text, "words": [[offset, offset + 1] for offset in range(len(text))]}
    units = [
        len(text[:offset].encode("utf-16-le", "surrogatepass")) // 2 for offset in range(len(text))
    ]
    assert [start for start, _ in convert_offsets_to_utf16(record)["words"]] == units
    assert convert_offsets_from_utf16(convert_offsets_to_utf16(record)) == record


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/extract", b"Ada left", 400, "not JSON"),
        ("/extract", b'{"text": "\xe9"}', 400, "UTF-8"),
        ("/extract", b'{"text": "", "n": 1e999}', 400, "finite"),
        ("/extract", b"[" * 4000, 400, "not JSON"),
        ("/extract", [BORN, 5], 422, "Record 2: this is not a JSON object"),
        ("/extract", {"body": "Ada"}, 422, "no 'text' (it has 'body')"),
        ("/extract", BORN | {"entities": [{"start": 9, "end": 99, "label": "\ud83d"}]}, 422, "99"),
        ("/extract?given_entities=true", BORN, 422, "no entities"),
        ("/extract?offsets=bytes", BORN, 422, "utf-16"),
        ("/extract?labels=PER,PERSON", [], 422, "LOC, ORG, PER"),
        ("/extract?relation_labels=PER", BORN, 422, "born_in"),
        ("/extract?threshold=nan", BORN, 422, "from 0 to 1"),
        ("/extract?threshold=high", BORN, 422, "valid number"),
        ("/extract?threshold=0&threshold=1", BORN, 422, "repeated"),
        ("/extract?encoding=cp1252", BORN, 422, "Set filename"),
        ("/extract?gazetteer=names.csv", BORN, 422, "Unknown query parameter"),
        ("/extract", {"documents": [], "gazetteer": "names.csv"}, 422, "not a JSON object"),
        ("/extract", {"documents": [], "gazetteer": {"Ada": 5}}, 422, "non-empty strings"),
        ("/extract", {"documents": [], "labels": []}, 422, "unknown field 'labels'"),
        ("/extract", {"documents": "Ada"}, 422, "not a list"),
        ("/extract?model=x", BORN, 404, "joint, quick"),
    ],
)
def test_invalid_request_gets_the_status_and_cause(server, path, body, status, cause):
    response = server.call(path, body)
    assert response.status == status and cause in str(response.body["detail"])


def test_oversized_body_is_rejected_whether_declared_or_chunked(server):
    connection = server.connect()
    connection.request("POST", "/extract", headers={"Content-Length": 10**9})
    assert read_response(connection).status == 413
    connection.request("POST", "/extract", iter([b" " * 3000] * 2))
    assert read_response(connection).status == 413


def test_cross_origin_request_is_rejected(server):
    assert server.call("/extract", BORN, Origin="http://example.test").status == 403
    assert server.call("/extract", BORN, Host="example.test").status == 403
    assert server.call("/extract", BORN, Origin=f"http://127.0.0.1:{server.port}").status == 200


def test_health_openapi_models_and_metrics_endpoints(server):
    assert server.call("/health").body == {"status": "ok"}
    operation = server.call("/openapi.json").body["paths"]["/extract"]["post"]
    assert "text" in json.dumps(operation["requestBody"]) and "503" in operation["responses"]
    assert server.call("/models").body["quick"]["entities"] == ["LOC", "ORG", "PER"]
    server.call("/extract", BORN)
    assert 'polyspan_requests_total{status="200"}' in server.call("/metrics").body


def test_sigterm_finishes_requests_in_flight_and_logs_nothing(model, extractor):
    body = json.dumps(BORN).encode()
    with serving("-m", model, "--max-queue", 1) as server:
        start_request(server, body).close()
        assert server.call("/extract?secret=Oslo", BORN).status == 422
        assert server.call("/extract", b"Oslo").status == 400
        pending_connection = start_request(server, body)
        server.process.send_signal(signal.SIGTERM)
        time.sleep(0.3)
        pending_connection.send(body[-1:])
        assert read_response(pending_connection).body == predict_record(extractor, BORN)
        assert server.process.stderr.read() == ""


def test_token_is_required_except_for_the_page_and_health(extractor):
    with TestClient(create_app({"m": extractor}, ServerOptions(token="sesame"))) as client:
        for token in ("", "Bearer x", "Basic sesame", "Bearer é".encode()):
            response = client.post("/extract", json=BORN, headers={"Authorization": token})
            assert response.status_code == 401
        paths = ("/metrics", "/models", "/health", "/")
        assert [client.get(path).status_code for path in paths] == [401, 401, 200, 200]
        assert client.post(
            "/extract", json=BORN, headers={"Authorization": "bearer sesame"}
        ).is_success


def test_startup_fails_on_an_exposed_host_or_occupied_port(run, monkeypatch):
    monkeypatch.delenv("POLYSPAN_TOKEN", raising=False)
    for host in ("0.0.0.0", "", "::"):
        assert "POLYSPAN_TOKEN" in run("serve", "--host", host, fails=True)
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        assert "Cannot listen" in run(
            "serve", "--port", occupied_socket.getsockname()[1], fails=True
        )
    assert "Two models" in run("serve", "-m", "a/m", "-m", "b/m", fails=True)


def test_internal_error_logs_no_request_text(model, monkeypatch, caplog):
    def fail(documents, **options):
        raise ValueError(next(iter(documents)).text)

    monkeypatch.setattr(broken := polyspan.load(model), "pipe", fail)
    with TestClient(create_app({"m": broken}, ServerOptions()), "http://localhost") as client:
        response = client.post("/extract", json=BORN)
    assert response.status_code == 500 and "ValueError" in caplog.text
    assert "Oslo" not in caplog.text + response.text
