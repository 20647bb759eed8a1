"""Clustering of a document's entities by name matching."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from polyspan import Entity, Relation
from polyspan.text.names import cluster_entities


def create_entities(names, label):
    return [
        Entity(100 * index + 1, 100 * index + 1 + len(name), label, name)
        for index, name in enumerate(names)
    ]


def list_clusters(names, label="PER", language="en", relations=()):
    clusters = cluster_entities(create_entities(names.split("|"), label), language, relations)
    return [cluster.entity_indices for cluster in clusters]


@pytest.mark.parametrize(
    ("label", "language", "names", "expected_name"),
    [
        ("PER", "en", "MARIE CURIE|Marie  Curie|Curie|Dr. Curie|M. Curie|Curie's", "Marie Curie"),
        ("PER", "en", "Curie|Marie Curie|Marie", "Marie Curie"),
        ("PERSON", "en", "Ida Bell Wells|Ida B. Wells|Ida Wells|Wells, Ida", "Ida Bell Wells"),
        ("PER", "en", "Vincent van Gogh|van Gogh", "Vincent van Gogh"),
        ("PER", "de", "Anna Roths|Anna Roth|Roths", "Anna Roth"),
        ("PER", None, "Ивана Петрова|Иван Петров|Петровым|И. Петрову", "Иван Петров"),
        ("PER", "ru", "Анной Петровой|Анна Петрова|Петрову", "Анна Петрова"),
        ("PER", "ru", "Сергея Вольского|Сергей Вольский", "Сергей Вольский"),
        ("PER", "pl", "Jana Kowalskiego|Jan Kowalski|Kowalskim", "Jan Kowalski"),
        ("PER", "pl", "Marii Nowickiej|Maria Nowicka|Nowicką", "Maria Nowicka"),
        ("PER", "cs", "Jana Nováka|Jan Novák|Novákovi", "Jan Novák"),
        ("PER", "ja", "山田太郎|山田|山田 太郎", "山田太郎"),
        ("PER", "ja", "マリ・キュリー|キュリー", "マリ・キュリー"),
        ("ORG", "en", "Acme Corp.|Acme|ACME Corporation", "Acme Corp."),
        ("ORG", "en", "the Bank of Northland|BN|B.O.N.", "the Bank of Northland"),
        ("ORG", "en", "Lindholm University|Lindholm", "Lindholm University"),
        ("ORG", "ru", "ПАО «Норпром»|Норпрома|Норпромом", "ПАО «Норпром»"),
        ("LOC", "en", "U.S.|United States|US", "United States"),
        ("LOC", "ru", "МОСКВА|Москве|Москва|Москвой", "Москва"),
        ("LOC", "tr", "Ankara'da|Ankara", "Ankara"),
        ("LOC", "fi", "Helsingissä|Helsinki", "Helsinki"),
        ("DATE", "en", "7 November 1867|November 7, 1867", "1867-11-07"),
    ],
)
def test_variants_of_a_name_form_one_cluster(label, language, names, expected_name):
    (cluster,) = cluster_entities(create_entities(names.split("|"), label), language)
    assert (cluster.name, cluster.label) == (expected_name, label)


@pytest.mark.parametrize(
    ("label", "language", "names"),
    [
        ("PER", "en", "Anna Roth|Hans Roth|Roth"),
        ("PER", "en", "Hans Roth|Mrs. Roth"),
        ("PER", "en", "John Smith Jr.|John Smith|John Smith Sr."),
        ("PER", "en", "John Adams|John Quincy Adams|John Adam"),
        ("PER", "en", "Henry VII|Henry VIII"),
        ("PER", "en", "Arthur|Arthur Conan Doyle"),
        ("PER", "de", "Peter Roth|Peters"),
        ("PER", "de", "Daniel Roth|Daniela Roth|Mario Rossi|Maria Rossi"),
        ("PER", "pl", "Daniel Roth|Daniela Roth|Mario Rossi|Maria Rossi"),
        ("PER", "pl", "Jan Kowalski|Kowalska"),
        ("PER", "cs", "Jan Novák|Jana Nováková"),
        ("PER", "ru", "Александр Иванов|Александра Иванова"),
        ("PER", "ru", "Иван Петров|Петровой"),
        ("PER", "ru", "Анна Петрова|Петров"),
        ("PER", "ja", "山田太郎|山田花子|山田"),
        ("ORG", "en", "Acme Energy|Acme|Acme Bank"),
        ("ORG", "en", "Acme AG|Acme Ltd|Acme"),
        ("ORG", "en", "Acme Bank|Apex Books|AB"),
        ("LOC", "en", "New York|York|New York City|Niger|Nigeria"),
        ("LOC", "ru", "Нигер|Нигерия|Иран|Ирак"),
        ("MONEY", "en", "$5|5%|€5"),
        ("DATE", "en", "1867|November 1867"),
    ],
)
def test_different_or_ambiguous_names_stay_separate(label, language, names):
    assert len(list_clusters(names, label, language)) == names.count("|") + 1


def test_surname_joins_a_full_name_only_until_a_second_one_occurs():
    assert list_clusters("Anna Roth|Roth|Hans Roth|Roth") == [[0, 1], [2], [3]]


def test_frequent_surname_joins_the_subject_of_a_biography():
    surnames = "|Roth" * 5
    assert list_clusters(f"Anna Roth|Roth|Hans Roth{surnames}") == [[0, 1, 3, 4, 5, 6, 7], [2]]
    assert len(list_clusters(f"Anna Roth|Hans Roth{surnames}")) == 3
    assert len(list_clusters(f"Ida Wells|Anna Roth|Roth|Hans Roth{surnames}")) == 4


def test_related_entities_stay_separate():
    assert list_clusters("Ida B. Wells|Ida Wells|Ida Wells") == [[0, 1, 2]]
    relations = [Relation(0, 1, "child_of")]
    assert list_clusters("Ida B. Wells|Ida Wells|Ida Wells", relations=relations) == [[0], [1, 2]]
    assert list_clusters("Ida Wells|Wells|Wells", relations=relations) == [[0, 2], [1]]


NAME_PARTS = ["Anna", "Roth", "A.", "AR", "Jr.", "AG", "the", "Dr", ",", "'s", " ", "Ивана", "山田"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(
        st.tuples(
            st.lists(st.sampled_from(NAME_PARTS) | st.text(min_size=1), min_size=1, max_size=4),
            st.sampled_from(["PER", "ORG", "LOC", "DATE", "drug"]),
        )
    ),
    st.sampled_from([None, "en", "de", "pl"]),
)
def test_clusters_partition_the_entities_by_label(mentions, language):
    entities = [
        Entity(index, index + 1, label, " ".join(parts))
        for index, (parts, label) in enumerate(mentions)
    ]
    clusters = cluster_entities(entities, language)
    indices = [index for cluster in clusters for index in cluster.entity_indices]
    assert sorted(indices) == list(range(len(entities)))
    for cluster in clusters:
        assert {entities[index].label for index in cluster.entity_indices} == {cluster.label}
        assert cluster.name_index in cluster.entity_indices
