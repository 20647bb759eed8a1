"""Merging of entities and relations across documents."""

import random

import pytest
from graph_documents import parse_document

from polyspan import DataError, Document, OptionError, Relation, build_graph


def list_nodes(*texts, label="PER", language="en", **options):
    """Return each node's sorted spellings, for documents whose names are separated by "|"."""
    documents = [
        parse_document(
            " " + " and also ".join(f"[{name}|{label}]" for name in text.split("|")),
            id=index,
            language=language,
        )
        for index, text in enumerate(texts)
    ]
    return sorted([node.name, *node.aliases] for node in build_graph(documents, **options).nodes)


@pytest.mark.parametrize(
    ("label", "language", "texts"),
    [
        ("PER", "en", ["Anna Roth|Roth", "ANNA ROTH", "Dr. Anna Roth"]),
        ("PER", "en", ["Ida Bell Wells|Ida Wells", "Ida Wells"]),
        ("PER", "en", ["José Núñez", "Jose Nunez"]),
        ("PER", "de", ["Anna Roth", "Anna Roths"]),
        ("PER", "ru", ["Sergei Volkov", "Сергей Волков", "Сергея Волкова", "Сергеем Волковым"]),
        ("PER", "ru", ["Ivan Petrov", "Ивану Петрову"]),
        ("PER", "el", ["Nikos Pappas", "Νίκος Παππάς"]),
        ("PER", "zh", ["王小明", "Wang Xiaoming"]),
        ("ORG", "en", ["Acme AG", "Acme"]),
        ("ORG", "en", ["Northern Trade Union|NTU", "NTU"]),
        ("LOC", "ru", ["Berlin", "Берлине", "Берлин"]),
        ("DATE", "en", ["7 November 1867", "7 ноября 1867 года"]),
    ],
)
def test_variants_of_a_full_name_merge(label, language, texts):
    assert len(list_nodes(*texts, label=label, language=language)) == 1


@pytest.mark.parametrize(
    ("label", "texts"),
    [
        ("PER", ["Anna Roth|Roth", "Hans Roth|Roth", "Roth", "Roth", "A. Roth", "A. Roth"]),
        ("PER", ["Anna Roth", "Roth"]),
        ("PER", ["van Dam", "van Dam", "Mrs. Roth", "Mrs. Roth", "佐々木", "佐々木"]),
        ("PER", ["John Adams", "John Quincy Adams", "John Adam"]),
        ("PER", ["Ida A. Wells|Ida Wells", "Ida B. Wells", "Ida Wells"]),
        ("PER", ["Александр Иванов", "Александра Иванова"]),
        ("PER", ["Мария Росси", "Mary Ross", "Анна Рот", "Ann Roth"]),
        ("PER", ["Jens Möller", "Jens Møller", "Jens Moller"]),
        ("PER", ["王小明", "王晓明", "Wang Xiaoming"]),
        ("ORG", ["Acme AG", "Acme Ltd", "Acme"]),
        ("ORG", ["Northern Trade Union|NTU", "New Town University|NTU", "NTU"]),
        ("DATE", ["03/04/2020", "03/04/2020", "yesterday", "yesterday"]),
    ],
)
def test_ambiguous_names_stay_separate(label, texts):
    assert len(list_nodes(*texts, label=label)) == len(texts)


def test_only_the_base_form_is_romanized():
    nodes = list_nodes("Ivana Petrova", "Ивана Петрова", "Иван Петров")
    assert nodes == [["Ivana Petrova"], ["Иван Петров", "Ивана Петрова"]]


def test_different_labels_never_merge():
    document = parse_document("[Morgan Stanley|PER] founded [Morgan Stanley|ORG].")
    graph = build_graph([document], aliases={"Morgan Stanley": "MS"})
    assert [(node.name, node.label) for node in graph.nodes] == [("MS", "ORG"), ("MS", "PER")]


def test_language_is_detected_for_inflection():
    documents = [
        parse_document("Die Firma gehört seit vielen Jahren zu [Anna Roths|PER] Familie."),
        parse_document("The company was sold to [Anna Roth|PER] in the spring."),
    ]
    assert [node.name for node in build_graph(documents).nodes] == ["Anna Roth"]


def test_aliases_merge_names_and_their_variants():
    aliases = {"robert  zimmer": "Bob Dill", "Dill": "Bob Dill"}
    nodes = list_nodes("Robert Zimmer|Zimmer", "Dill", "Роберт Зиммер", aliases=aliases)
    assert nodes == [["Bob Dill", "Dill", "Robert Zimmer", "Zimmer", "Роберт Зиммер"]]


def test_aliases_take_precedence_within_a_document():
    nodes = list_nodes("Anna Roth|Roth", aliases={"Roth": "Hans Roth"})
    assert nodes == [["Anna Roth"], ["Hans Roth", "Roth"]]


@pytest.mark.parametrize("texts", [["Acme AG|Acme"], ["Acme AG", "Acme"]])
def test_different_canonical_names_stay_separate(texts):
    aliases = {"Acme AG": "Acme AG", "Acme": "Acme", "Unused Ltd": "Unused"}
    assert list_nodes(*texts, label="ORG", aliases=aliases) == [["Acme"], ["Acme AG"]]


@pytest.mark.parametrize(
    "content",
    [
        b"Roth,Anna Roth",
        "\ufeffAlias;Canonical name\r\n\r\n Roth ; Anna Roth \r\n".encode(),
        "canonical\talias\tnote\nAnna Roth\tRoth\tchecked\n".encode("utf-16"),
        b'alias, canonical, label\nRoth, "Roth, Bavaria", LOC\nRoth, Anna Roth, PER\n',
    ],
)
def test_alias_file_is_read_as_people_save_it(tmp_path, content):
    (path := tmp_path / "aliases.csv").write_bytes(content)
    assert list_nodes("Roth", aliases=path) == [["Anna Roth", "Roth"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\nRoth\n", "aliases.csv:2: expected an alias and a canonical name"),
        ("Acme, Inc.,Acme\n", "aliases.csv:1: .* Quote a name"),
        ('a,"b\nc,d\n', "aliases.csv:2: expected an alias"),
        ("Roth,Anna Roth\nRoth,Hans Roth\n", "aliases.csv:2: 'Roth' belongs to both"),
        ("a,b\nb,c\n", "aliases.csv:2: 'b' belongs to both"),
    ],
)
def test_invalid_alias_file_is_rejected(tmp_path, content, message):
    (path := tmp_path / "aliases.csv").write_text(content)
    with pytest.raises(DataError, match=message):
        build_graph([], aliases=path)


@pytest.mark.parametrize("options", [{"aliases": {"Roth": ""}}, {"threshold": 80}])
def test_invalid_option_is_rejected(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        build_graph([], **options)


def test_edge_has_best_score_count_and_evidence():
    first = parse_document(
        "It rained. [Anna Roth|PER] joined [Acme|ORG]. It snowed.", (0, 1, "works_for", 0.6), id=7
    )
    second = parse_document(
        "[Anna Roth|PER] is 40. She is at [Acme|ORG].",
        Relation(0, 1, "works_for", 0.9, evidence=((17, 32),)),
        place="news.jsonl:2",
    )
    (edge,) = build_graph([first, second]).edges
    assert (edge.head.name, edge.label, edge.tail.name) == ("Anna Roth", "works_for", "Acme")
    assert (edge.score, edge.count, edge.head.document_count) == (0.9, 2, 2)
    assert [
        (item.document_id, item.start, item.text, item.head_span, item.tail_span)
        for item in edge.evidence
    ] == [
        ("news.jsonl:2", 17, "She is at Acme.", None, (10, 14)),
        ("7", 11, "Anna Roth joined Acme.", (0, 9), (17, 21)),
    ]
    assert build_graph([first, second], threshold=0.7).edges[0].count == 1


@pytest.mark.parametrize("gap", [" is 40. It rained. It is ", " and more" * 10_000 + " "])
def test_evidence_omits_text_between_distant_arguments(gap):
    document = parse_document(f"[Anna Roth|PER]{gap}[Acme|ORG].", (0, 1, "works_for"))
    (evidence,) = build_graph([document]).edges[0].evidence
    assert " … " in evidence.text and "rained" not in evidence.text and len(evidence.text) < 600
    assert evidence.text[slice(*evidence.head_span)] == "Anna Roth"
    assert evidence.text[slice(*evidence.tail_span)] == "Acme"


@pytest.mark.parametrize(
    ("label", "options", "expected_counts"),
    [("spouse_of", {}, [2]), ("met", {"symmetric": ["met"]}, [2]), ("met", {}, [1, 2])],
)
def test_symmetric_relation_gives_one_edge(label, options, expected_counts):
    documents = [
        parse_document("[Anna Roth|PER] and [Hans Roth|PER].", (0, 1, label), (1, 0, label)),
        parse_document("[Hans Roth|PER] and [Anna Roth|PER].", (0, 1, label)),
    ]
    edges = build_graph(documents, **options).edges
    assert [edge.count for edge in edges] == expected_counts
    for edge in edges:
        assert {item.text[slice(*item.head_span)] for item in edge.evidence} == {edge.head.name}


def test_relation_within_one_node_is_dropped():
    document = parse_document("[Oslo|LOC] is in [OSLO|LOC].", (0, 1, "located_in"))
    assert build_graph([document]).edges == []


def test_raw_text_is_rejected():
    with pytest.raises(DataError, match="polyspan extract"):
        build_graph([Document("Anna Roth lives in Oslo.")])


MENTIONS = """Anna Roth|PER, ANNA ROTH|PER, Anna Roths|PER, Анна Рот|PER, Anna B. Roth|PER, Roth|PER
, Hans Roth|PER, Hans Röth|PER, Ивана Петрова|PER, Иван Петров|PER, Ivan Petrov|PER, Acme|ORG
, Acme AG|ORG, Acme Ltd|ORG, AB|ORG, Acme Bank|ORG, Apex Books|ORG, May|DATE, 1867|DATE"""


@pytest.mark.parametrize("seed", range(60))
def test_graph_is_independent_of_document_order_and_counts_every_mention(seed):
    rng, mentions = random.Random(seed), MENTIONS.replace("\n", "").split(", ")
    documents = [
        parse_document(
            ", ".join(f"[{mention}]" for mention in rng.choices(mentions, k=3)),
            (*rng.sample(range(3), 2), rng.choice(["spouse_of", "met"]), rng.choice([0.5, None])),
            id=rng.choice([None, "a", 1]),
            language=rng.choice(["en", "de", "pl"]),
        )
        for _ in range(10)
    ]
    aliases = rng.choice([{}, {"Roth": "Hans Roth", "Acme AG": "Acme AG", "Acme Ltd": "Apex"}])
    graph = build_graph(documents, aliases=aliases)
    assert sum(node.mention_count for node in graph.nodes) == 30
    assert not any({"Anna Roth", "Hans Roth"} <= {n.name, *n.aliases} for n in graph.nodes)
    rng.shuffle(documents)
    assert build_graph(documents, aliases=aliases) == graph
