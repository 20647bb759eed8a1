"""Tests of the built-in model with its real backbone, which the first run downloads."""

import itertools
import re
import unicodedata
from pathlib import Path

import pytest
import toy

import polyspan
from polyspan import Document, Entity, Relation
from polyspan.storage.saved_model import BUILTIN_MODEL_DIRECTORY
from recipes.labels import ENTITIES, RELATIONS
from recipes.shipping import MAX_BYTES

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def builtin():
    return polyspan.load()


def test_labels_match_the_recipe(builtin):
    assert set(builtin.schema.entity_labels) == ENTITIES
    assert set(builtin.schema.relation_labels) == set(RELATIONS)
    assert set(builtin.schema.signatures) == {
        (head, name, tail) for name, (head, tail) in RELATIONS.items()
    }


def test_model_size_is_within_the_package_limit():
    assert sum(file.stat().st_size for file in BUILTIN_MODEL_DIRECTORY.iterdir()) <= MAX_BYTES


@pytest.mark.parametrize(
    "text",
    [
        "Satya Nadella did not attend Stanford University.",
        "Nokia is not, as some think, headquartered in Tokyo.",
        "Karel Čapek se nenarodil v Praze.",
        "Sanna Marin ei asu Tukholmassa.",
        "Emmanuel Macron praised Airbus on a visit to Madrid.",
    ],
)
def test_no_relation_is_predicted_where_none_is_stated(builtin, text):
    document = builtin(text)
    assert len(document.entities) >= 2
    assert document.relations == ()


def test_hyphenated_compound_is_not_labeled_as_date(builtin):
    entities = builtin("Der US-Präsident traf den Apple-Gründer Steve Jobs.").entities
    assert "DATE" not in {entity.label for entity in entities} and entities[-1].text == "Steve Jobs"


def test_readme_sentence_gives_the_documented_result(builtin):
    document = builtin("Angela Merkel wurde in Hamburg geboren.")
    assert toy.get_entity_spans(document) == [(0, 13, "PER"), (23, 30, "LOC")]
    assert toy.get_triples(document) == {("Angela Merkel", "born_in", "Hamburg")}


def test_demo_predictions_do_not_depend_on_batching(builtin):
    examples = list(polyspan.read(ROOT / "examples/sentences.jsonl"))
    batched = list(builtin.pipe(examples * 3))
    assert batched == [builtin(example) for example in examples] * 3
    assert all(len(document.entities) >= 2 for document in batched)
    assert ("姚明", "born_in", "上海") in set().union(*map(toy.get_triples, batched))


def test_nfd_text_gives_the_same_entities(builtin):
    text = "Gabriel García Márquez nació en Aracataca y murió en México."
    entities = builtin(unicodedata.normalize("NFD", text)).entities
    assert [unicodedata.normalize("NFC", entity.text) for entity in entities] == [
        entity.text for entity in builtin(text).entities
    ]
    assert len(entities) == 3


@pytest.mark.parametrize("page_path", ["README.md", "docs/extraction.md"])
def test_documented_python_example_runs(page_path, capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / page_path).read_text("utf-8"), re.DOTALL)[1], {})
    assert "Marie Curie born_in Warsaw" in capsys.readouterr().out


def parse_sentence(line):
    """Return the annotated document that `line` of builtin_sentences.txt describes."""
    language, markup, relation_column = (column.strip() for column in line.split("|"))
    text, *parts = re.split(r"\[([A-Z]+) (.+?)\]", markup)
    entities = []
    for label, mention, following_text in itertools.batched(parts, 3, strict=True):
        entities.append(Entity(len(text), len(text) + len(mention), label))
        text += mention + following_text
    relations = [
        Relation(int(head) - 1, int(tail) - 1, label)
        for head, label, tail in map(str.split, filter(None, relation_column.split(",")))
    ]
    return Document(text, entities, relations, language=language)


def get_relation_keys(document):
    """Return the relations of `document` with their arguments' offsets. Spouses are unordered."""
    keys = set()
    for head, relation, tail in document.triples():
        offsets = [(head.start, head.end), (tail.start, tail.end)]
        keys.add((relation.label, *(sorted(offsets) if relation.label == "spouse_of" else offsets)))
    return keys


def compute_f1(gold, predicted, get_keys):
    """Return the micro F1, in percent, of `predicted` against `gold` over `get_keys(document)`."""
    expected, actual = (
        {(index, key) for index, document in enumerate(documents) for key in get_keys(document)}
        for documents in (gold, predicted)
    )
    return 200 * len(expected & actual) / (len(expected) + len(actual))


def test_entity_and_relation_f1_reach_their_floors(builtin):
    lines = (ROOT / "tests/builtin_sentences.txt").read_text("utf-8").splitlines()
    gold = [parse_sentence(line) for line in lines if not line.startswith("#")]
    predicted = list(builtin.pipe(document.text for document in gold))
    assert compute_f1(gold, predicted, toy.get_entity_spans) >= 95  # measured: 98.8
    assert compute_f1(gold, predicted, get_relation_keys) >= 90  # measured: 93.9
