"""The manual's examples, run on toy data."""

import json
import re
import shlex
from itertools import pairwise, takewhile
from pathlib import Path
from xml.etree import ElementTree

import pytest
import toy
import toy_vectors

import polyspan
from polyspan.storage.backbone import pin_backbone
from polyspan.storage.saved_model import load_saved_model

DOCS = Path(__file__).parents[1] / "docs"


def get_first_code_block(page, language):
    return get_code_blocks(page, language)[0]


@pytest.fixture
def bilingual_files(tmp_path, monkeypatch):
    """Create the guide's raw text, dictionary and annotations. Return the first document."""
    monkeypatch.chdir(tmp_path)
    english = toy.make_corpus(300)
    translated_text = "".join(
        toy_vectors.translate_document(document).text + "\n" for document in english
    )
    Path("english.txt").write_text("".join(document.text + "\n" for document in english) * 200)
    Path("dhivehi.txt").write_text(translated_text * 200, encoding="utf-8")
    Path("news.txt").write_text(toy_vectors.translate_document(english[0]).text, encoding="utf-8")
    pairs = "".join(f"{toy_vectors.translate_word(word)},{word}\n" for word in toy.WORDS)
    Path("pairs.csv").write_text(pairs, encoding="utf-8")
    toy.write_jsonl(Path("annotated.jsonl"), english[:40])
    return english[0]


def test_word_embedding_guide_runs_from_raw_text_to_extraction(run, bilingual_files, tmp_path):
    commands = [
        shlex.split(line)[1:] for line in get_first_code_block("vectors.md", "sh").splitlines()
    ]
    speed_flags = {
        "vectors": ["--subsampling", 0.01, "--threads", 1, "--epochs", 1],
        "train": ["--epochs", 8],
    }
    for command in commands:
        printed = run(*command, *(speed_flags[command[0]] if "train" in command else ()))
    (tmp_path / "predicted.jsonl").write_text(printed, encoding="utf-8")
    assert len(commands) == 5
    assert toy.get_entity_spans(*polyspan.read("predicted.jsonl")) == toy.get_entity_spans(
        bilingual_files
    )


def test_annotations_example_converts_brat(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    document = polyspan.Document(
        "Ada left", [polyspan.Entity(0, 3, "Person"), polyspan.Entity(4, 8, "Event")]
    )
    polyspan.convert([document], "brat-folder", to="brat")
    exec(get_first_code_block("annotations.md", "python"), {"polyspan": polyspan})
    assert Path("train.conll").read_text().endswith("Ada\tB-PER\nleft\tO\n\n")


def get_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "code", get_code_blocks("integrations.md", "python"), ids=lambda code: code.split()[1]
)
def test_integration_examples_find_the_relation(code, model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("model").symlink_to(model)
    exec(code, {})
    assert "born_in" in capsys.readouterr().out


@pytest.fixture
def example_files(backbone, model, tmp_path, monkeypatch):
    """Create the files that the manual's examples read, and patch in a tiny backbone."""
    monkeypatch.chdir(tmp_path)
    for module in (
        "training.preparation",
        "language_embeddings.pretraining",
        "language_embeddings.alignment",
    ):
        pinned = f"polyspan.{module}.pin_backbone"
        monkeypatch.setattr(pinned, lambda name: pin_backbone(str(backbone)))
    monkeypatch.setattr("polyspan.training.run.choose_epoch_count", lambda *_, **__: 3)
    monkeypatch.setattr("polyspan.training.run._MIN_F1", 0)
    toy.relax_distillation_limits(monkeypatch, min_f1=0)
    documents = toy.make_corpus(60)
    for name in ("english", "german", "articles", "train", "dev", "own", "people"):
        polyspan.convert(documents, f"{name}.jsonl")
    for name in ("more", "english", "spanish", "dutch", "test.de", "test.es"):
        polyspan.convert(documents, f"{name}.conll")
    polyspan.convert(documents, "products-brat", to="brat")
    polyspan.convert(documents, "export.json", to="label-studio")
    labels = enumerate(("Person", "Place", "Event"))
    entities = [polyspan.Entity(2 * index, 2 * index + 1, label) for index, label in labels]
    polyspan.convert([polyspan.Document("A B C", entities)], "brat-folder", to="brat")
    Path("tokens.jsonl").write_text('{"tokens": ["A", "B", "C"], "ner_tags": [1, 5, 0]}')
    texts = [document.text for document in toy.make_corpus(200, seed=2)]
    Path("letters").mkdir()
    for name in ("german.txt", "news.txt", "letters/one.txt"):
        Path(name).write_text("\n".join(texts), encoding="utf-8")
    for name, column in (("spanish.csv", "text"), ("news.csv", "body")):
        Path(name).write_text("".join(f'"{text}"\n' for text in [column, *texts]), "utf-8")
    Path("report.html").write_text("".join(f"<p>{text}</p>" for text in texts), encoding="utf-8")
    Path("names.csv").write_text(get_first_code_block("extraction.md", "csv"), encoding="utf-8")
    toy.write_parallel_corpus(tmp_path)
    for name in ("model", "adapted"):
        Path(name).symlink_to(model)


def parse_polyspan_commands(block):
    """Return the arguments of each polyspan command in `block`, except the server and Ray."""
    commands = (shlex.split(line, comments=True) for line in block.splitlines())
    return [
        command[1:]
        for command in commands
        if command[0] == "polyspan" and not {"serve", "--ray"} & set(command)
    ]


PAGES = (
    *("../README.md", "extraction.md", "documents.md", "redaction.md", "annotations.md"),
    *("training.md", "evaluation.md", "transfer.md", "deployment.md"),
)
EXAMPLES = [
    pytest.param(commands, id=" ".join(commands[0][:3]))
    for page in PAGES
    for block in get_code_blocks(page, "sh")
    if (commands := parse_polyspan_commands(block))
]


def check_extraction(command, output, printed):
    """Assert that `output` or `printed` has the inputs of `command`, as the library labels them."""
    if output is None:
        Path(output := "printed.jsonl").write_text(printed, encoding="utf-8")
    options = dict(pairwise(command))
    if "-i" in options:
        paths = takewhile(lambda word: word[0] != "-", command[command.index("-i") + 1 :])
        reading = polyspan.ReadOptions(text_field=options.get("--text-field", "text"))
        inputs = polyspan.read(list(paths), language=options.get("--language"), reading=reading)
    else:
        inputs = [command[1]]
    extractor = polyspan.load(options.get("-m")).configure(gazetteer=options.get("--gazetteer"))
    if "--labels" in options:
        extractor = extractor.configure(
            labels=options["--labels"].split(","),
            relation_labels=options["--relation-labels"].split(","),
            threshold=float(options["--threshold"]),
        )
    expected, actual = (
        [
            (document.text, toy.get_entity_spans(document), toy.get_triples(document))
            for document in documents
        ]
        for documents in (extractor.pipe(inputs), polyspan.read(output))
    )
    assert actual == expected and any(spans for _, spans, _ in actual)


def check_output(command, output, printed):
    """Assert that the path `output`, or the text `printed`, holds the result of `command`."""
    match command:
        case ["extract", "--to", "redacted", *_]:
            redacted_text = Path(output).read_text("utf-8")
            assert "[PER] was born in [LOC]." in redacted_text and "Oslo" not in redacted_text
        case ["extract", *_]:
            check_extraction(command, output, printed)
        case ["train" | "adapt" | "export", *_]:
            manifests = list(Path(output).glob("**/manifest.json"))
            assert len(manifests) == (2 if "--seeds" in command else 1)
            for manifest in manifests:
                assert {"PER", "ORG", "LOC"} <= set(
                    load_saved_model(manifest.parent).manifest.schema.entity_labels
                )
        case ["convert", *_]:
            assert [toy.get_entity_spans(document) for document in polyspan.read(output)] == [
                [(0, 1, "PER"), (2, 3, "LOC")]
            ]
        case ["evaluate", *_]:
            assert "F1" in printed and re.search(r"\d\.\d", printed)
            if "--report" in command:
                assert "PER" in Path(command[command.index("--report") + 1]).read_text("utf-8")
        case ["inspect", *_]:
            assert all(label in printed for label in ("PER", "ORG", "LOC", "born_in"))
        case ["languages", "train", *_]:
            metadata = Path(output, "languages.json").read_text("utf-8")
            assert all(f'"{code}"' in metadata for code in ("en", "de", "es"))
        case ["languages", "plot" | "align", *_]:
            assert ElementTree.parse(output).getroot().tag.endswith("svg")
            assert ("Oslo" if "align" in command else "es") in Path(output).read_text("utf-8")
        case _:
            pytest.fail(f"check_output has no case for {command}. Add one.")


@pytest.mark.parametrize("commands", EXAMPLES)
def test_documented_commands_give_the_expected_output(commands, example_files, run, model):
    for command in commands:
        output = command[command.index("-o") + 1] if "-o" in command else None
        output = command[2] if command[0] == "convert" else output
        if output:
            Path(output).unlink(missing_ok=True)
        printed = run(*({"builtin": model, "5": 2}.get(word, word) for word in command))
        check_output(command, output, printed)


@pytest.mark.parametrize(("page", "output"), [("training.md", "model"), ("transfer.md", "adapted")])
def test_documented_python_creates_a_model(page, output, example_files):
    Path(output).unlink()
    exec(get_first_code_block(page, "python"), {"polyspan": polyspan})
    assert set(polyspan.load(output).schema.entity_labels) == {"PER", "ORG", "LOC"}


def test_tutorial_runs_from_annotation_to_extraction(run, model, tmp_path):
    (tmp_path / "examples").symlink_to(DOCS.parent / "examples")
    blocks = get_code_blocks("tutorial.md", "sh")
    inspect, train, evaluate, extract = (
        command for block in blocks for command in parse_polyspan_commands(block)
    )
    statistics = run(*inspect, "--backbone", model / "backbone")
    assert get_first_code_block("tutorial.md", "text") in statistics
    assert get_first_code_block("tutorial.md", "json") in Path(inspect[1]).read_text("utf-8")

    run(*(model if word == "builtin" else word for word in train), "--learning-rate", 0.01)
    schema = polyspan.load("products").schema
    assert set(schema.entity_labels) == {"COMPANY", "PRODUCT"}
    assert schema.relation_labels == ("acquired", "makes")

    # The toy backbone knows no German, so the scores are arbitrary, but the gold counts are not.
    report = json.loads(run(*evaluate, "--json"))
    for task, gold_count in (("entities", 18), ("relations", 8)):
        assert report[task]["micro"]["hits"] + report[task]["micro"]["missed"] == gold_count
    assert "Kaffeemaschine" in run(*extract)
    exec(get_first_code_block("tutorial.md", "python"), {})
