"""The graph's output formats, read back, and the `graph` command."""

import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import networkx as nx
import pyarrow.parquet as pq
import pytest
from graph_documents import parse_document

import polyspan
from polyspan import OptionError, OutputError, build_graph, write_graph

AWKWARD_NAME = '=A1; <b>"Q" & \\\x00\ud800'
CLEAN_NAME = '=A1; <b>"Q" & \\\ufffd\ufffd'
DOCUMENTS = [
    parse_document(
        "[Anna Roth|PER] founded and\r\nleads [Acme AG|ORG]. [Roth|PER] wed [Иван Петров|PER].",
        *((0, 1, "works_for", 0.75), (0, 1, "leads", 0.5), (2, 3, "spouse_of")),
        id="a;1",
    ),
    parse_document(
        f"[Anna Roth|PER] left [Acme|ORG] for [{AWKWARD_NAME}|ORG].",
        *((0, 1, "works_for", 0.875), (0, 2, "works_for", 0.25)),
        id="b",
    ),
]
EXPECTED_FACTS = {
    ("Anna Roth", "works_for", "Acme AG", 0.875, 2),
    ("Anna Roth", "leads", "Acme AG", 0.5, 1),
    ("Anna Roth", "spouse_of", "Иван Петров", None, 1),
    ("Anna Roth", "works_for", CLEAN_NAME, 0.25, 1),
}


@pytest.fixture(scope="module")
def graph():
    return build_graph(DOCUMENTS)


def collect_facts(network):
    names = dict(network.nodes(data="name"))
    return {
        (names[head], data["label"], names[tail], data.get("score"), data["count"])
        for head, tail, data in network.edges(data=True)
    }


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_networkx_graph_has_attributes_and_evidence():
    network = build_graph(DOCUMENTS[:1]).to_networkx()
    assert isinstance(network, nx.MultiDiGraph)
    assert network.nodes[1] == {
        "name": "Anna Roth",
        "label": "PER",
        "aliases": ["Roth"],
        "mention_count": 2,
        "document_count": 1,
    }
    assert network.edges[1, 2, "spouse_of"]["evidence"] == [
        {"document": "a;1", "start": 38, "end": 59, "text": "Roth wed Иван Петров.", "score": None}
    ]


@pytest.mark.parametrize(("suffix", "read"), [("graphml", nx.read_graphml), ("gexf", nx.read_gexf)])
def test_networkx_reads_xml_formats(graph, tmp_path, suffix, read):
    write_graph(graph, path := tmp_path / f"graph.{suffix}")
    network = read(path)
    assert network.is_directed() and collect_facts(network) == EXPECTED_FACTS
    assert [label for _, label in network.nodes(data="label")] == ["ORG", "ORG", "PER", "PER"]
    assert json.loads(network.nodes["2"]["aliases"]) == ["Roth"]
    edges = {data["label"]: data for *_, data in network.edges(data=True)}
    assert (edges["spouse_of"]["symmetric"], edges["leads"]["symmetric"]) == (True, False)
    (evidence,) = json.loads(edges["leads"]["evidence"])
    assert evidence["text"] == DOCUMENTS[0].text[evidence["start"] : evidence["end"]]


def test_parquet_tables_have_types_and_all_evidence(graph, tmp_path):
    write_graph(graph, tmp_path / "graph.parquet")
    edges, nodes, evidence = (
        pq.read_table(tmp_path / f"graph{infix}.parquet").to_pylist()
        for infix in ("", ".nodes", ".evidence")
    )
    columns = ("head", "label", "tail", "score", "count")
    assert {tuple(edge[column] for column in columns) for edge in edges} == EXPECTED_FACTS
    assert all(nodes[edge["tail_id"]]["name"] == edge["tail"] for edge in edges)
    assert nodes[2]["aliases"] == ["Roth"]
    (edge_id,) = (edge["id"] for edge in edges if edge["count"] == 2)
    assert [row["document"] for row in evidence if row["edge_id"] == edge_id] == ["b", "a;1"]


def test_csv_tables_contain_no_formula(graph, tmp_path):
    write_graph(graph, tmp_path / "graph.csv")
    assert {row["tail"] for row in read_rows(tmp_path / "graph.csv")} == {
        "Acme AG",
        "Иван Петров",
        f"'{CLEAN_NAME}",
    }
    assert read_rows(tmp_path / "graph.nodes.csv")[0]["name"] == f"'{CLEAN_NAME}"
    assert len(read_rows(tmp_path / "graph.evidence.csv")) == 5


def test_neo4j_files_follow_the_header_format(graph, tmp_path):
    write_graph(graph, directory := tmp_path / "import")
    nodes, edges = read_rows(directory / "nodes.csv"), read_rows(directory / "relationships.csv")
    field = re.compile(
        r"\w+:(ID|(string|long|double|boolean)(\[\])?)|:(LABEL|START_ID|END_ID|TYPE)"
    )
    assert all(map(field.fullmatch, [*nodes[0], *edges[0]]))
    names = {row["id:ID"]: row["name:string"] for row in nodes}
    assert {
        (
            *(names[row[":START_ID"]], row[":TYPE"], names[row[":END_ID"]]),
            *(float(row["score:double"]) if row["score:double"] else None, int(row["count:long"])),
        )
        for row in edges
    } == EXPECTED_FACTS
    assert [row[":LABEL"] for row in nodes] == ["ORG", "ORG", "PER", "PER"]
    for row in edges:
        assert len(row["documents:string[]"].split(";")) == int(row["count:long"])
        assert json.loads(row["evidence:string"])[0]["document"] in ("a;1", "b")
    # By default, the importer rejects a line break in a field.
    assert len((directory / "relationships.csv").read_bytes().splitlines()) == len(edges) + 1
    with pytest.raises(OptionError, match="already exists"):
        write_graph(graph, directory)


@pytest.mark.parametrize("suffix", [".graphml", ".gexf", ".csv", ".parquet", ".html", ""])
def test_graph_without_entities_is_written(tmp_path, suffix):
    write_graph(build_graph([parse_document("It rained.")]), tmp_path / f"graph{suffix}")
    assert (tmp_path / f"graph{suffix}").exists()


def test_failed_write_keeps_the_old_file(graph, tmp_path, monkeypatch):
    monkeypatch.setattr("polyspan.graph.page.MAX_PAGE_ELEMENTS", 3)
    (path := tmp_path / "graph.html").write_text("old")
    with pytest.raises(OutputError, match="the limit is 3"):
        write_graph(graph, path)
    assert [item.read_text() for item in tmp_path.iterdir()] == ["old"]


@pytest.fixture
def results(tmp_path):
    records = [polyspan.to_record(document) for document in DOCUMENTS]
    del records[1]["id"]
    (path := tmp_path / "results.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in records))
    return path


def test_command_applies_aliases_and_cites_source_locations(run, results, tmp_path):
    (tmp_path / "aliases.csv").write_text("Acme AG,Apex\n")
    run("graph", results.name, "-o", "out/graph.csv", "--aliases", "aliases.csv")
    assert "4 nodes and 4 edges from 2 documents" in run.err
    (row,) = (row for row in read_rows(tmp_path / "out/graph.csv") if row["count"] == "2")
    assert (row["tail"], row["document"]) == ("Apex", "results.jsonl:2")


def test_command_skips_bad_records(run, results, tmp_path):
    results.write_text(results.read_text() + "{\n")
    run("graph", results, "-o", "graph.graphml", status=3)
    assert "results.jsonl:3" in run.err
    assert collect_facts(nx.read_graphml(tmp_path / "graph.graphml")) == EXPECTED_FACTS


@pytest.mark.parametrize(
    ("content", "output", "message"),
    [
        ("", "graph.html", "no documents"),
        ('{"text": 1}\n', "graph.html", "No record could be read"),
        ('{"text": "Oslo"}\n', "graph.html", "raw text"),
        ("", "graph.png", "Expected the suffix"),
        ("", "names.nodes.csv", "is an input"),
        ("", "names.csv", "is an input"),
    ],
)
def test_command_writes_nothing_on_error(run, tmp_path, content, output, message):
    files = {"in.jsonl": content, "names.nodes.csv": "a,b\n", "graph.html": "old"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    error = run("graph", "in.jsonl", "-o", output, "--aliases", "names.nodes.csv", fails=True)
    assert message in error
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_documented_example_runs(results, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    manual = (Path(__file__).parents[2] / "docs/graph.md").read_text("utf-8")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", manual, re.DOTALL))
    results.write_text(results.read_text().splitlines()[0])
    exec(blocks["python"], {})
    assert "Anna Roth works_for Acme AG 0.75" in capsys.readouterr().out
    assert len(nx.read_graphml("graph.graphml")) == 3
    Path("aliases.csv").write_text(blocks["csv"], encoding="utf-8")
    documents = [parse_document("[Aristotle|PER], [Merck|ORG]", id=index) for index in range(2)]
    nodes = build_graph(documents, aliases="aliases.csv").nodes
    assert [node.name for node in nodes] == ["Merck & Co.", "Aristotle"]


def test_import_does_not_load_graph_modules():
    code = "import sys, polyspan.cli.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "polyspan.api.graph" in modules
    assert {"polyspan.graph", "polyspan.text.dates", "networkx", "anyascii"}.isdisjoint(modules)
