"""Defines the built-in model's entity and relation labels."""

NAME_LABELS = frozenset({"PER", "ORG", "LOC"})
ENTITIES = NAME_LABELS | {"DATE"}

# Relation label -> the entity labels of its head and tail.
RELATIONS = {
    "works_for": ("PER", "ORG"),
    "leads": ("PER", "ORG"),
    "educated_at": ("PER", "ORG"),
    "born_in": ("PER", "LOC"),
    "lives_in": ("PER", "LOC"),
    "citizen_of": ("PER", "LOC"),
    "spouse_of": ("PER", "PER"),
    "child_of": ("PER", "PER"),
    "founded_by": ("ORG", "PER"),
    "headquartered_in": ("ORG", "LOC"),
    "subsidiary_of": ("ORG", "ORG"),
    "located_in": ("LOC", "LOC"),
    "born_on": ("PER", "DATE"),
    "died_on": ("PER", "DATE"),
    "founded_on": ("ORG", "DATE"),
}
SYMMETRIC_RELATIONS = ("spouse_of",)
_IMPLIED_LABELS = {"leads": {"works_for"}, "founded_by": {"works_for"}}

_DEMONYM_ENDINGS = ("ian", "ians", "ean", "eans", "ican", "icans", "ish", "ese", "aqi", "eli")
_DEMONYMS = """
    Afghan Angolan Arab Argentine Bangladeshi Basque British Catalan Cuban Cypriot Czech Dutch
    Filipino French German Germans Greek Greeks Guatemalan Icelandic Kenyan Kuwaiti Libyan Moroccan
    Ottoman Pakistani Papuan Paraguayan Philippine Roman Romans Saudi Slovak Somali Soviet Soviets
    Swiss Tajik Texan Thai Tibetan Ugandan Uruguayan Venezuelan Welsh
"""
_NON_DEMONYMS = frozenset({"Caribbean", "Mediterranean", "Ocean", "Oceans", "Vatican", "Parish"})


def get_implied_labels(labels: set[str]) -> set[str]:
    """Return the relation labels that `labels` may imply, which must not be used as negatives."""
    return {implied for label in labels for implied in _IMPLIED_LABELS.get(label, ())}


def is_demonym(name: str) -> bool:
    """Return whether `name` ends in an English demonym, such as "German".

    The relation corpora annotate demonyms as LOC, and Universal NER does not.
    """
    last_word = name.split()[-1]
    return last_word not in _NON_DEMONYMS and (
        last_word.endswith(_DEMONYM_ENDINGS) or last_word in _DEMONYMS.split()
    )
