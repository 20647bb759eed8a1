"""Clustering of one document's entities by name matching, which prefers precision to recall."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from polyspan.core.document import Entity, Relation
from polyspan.text.inflection import FEMININE_MARKER, has_gender_conflict, rank_inflection
from polyspan.text.name_parsing import FUNCTION_WORDS, Name, list_acronyms, parse_name

# A name that more full names share is ambiguous without a comparison, which keeps time linear.
_MAX_CANDIDATES = 50
_CONJUNCTIONS = frozenset({"and", "&", "und", "et", "и"})
_MIN_SUBJECT_FREQUENCY_RATIO = 5
_TITLE_GAP_CHARS = 4  # two line breaks
_PATRONYMIC_ENDINGS = ("вич", "вн")
# An organization's short form omits only these: "Siemens Energy" is not "Siemens".
_DESIGNATORS = frozenset(
    {"group", "holding", "holdings", "motor", "motors", "computer", "technologies", "systems"}
    | {"industries", "airlines", "university", "college", "party", "club", "fc", "football"}
    | {"gruppe", "konzern", "groupe", "grupo", "компани", "корпораци", "групп", "парти", "фк"}
)


class NameCluster(NamedTuple):
    """The entities of a document that have matching names.

    Attributes:
        name: The fullest name, in its base form if that occurs. For a date, its ISO 8601 value.
        label: The label of all the entities.
        entity_indices: The sorted indices of the entities.
        name_index: The index of the entity that `name` is from.
    """

    name: str
    label: str
    entity_indices: list[int]
    name_index: int


@dataclass(slots=True, eq=False)
class _NameGroup:
    """The entities with equal label, stems and suffix, and the shorter names that joined them."""

    name: Name
    label: str
    first_offset: int
    indices: list[int] = field(default_factory=list)
    joined_indices: list[int] = field(default_factory=list)


def cluster_entities(
    entities: Sequence[Entity], language: str | None = None, relations: Iterable[Relation] = ()
) -> list[NameCluster]:
    """Partition `entities`, whose `text` is set, into clusters in the order of their first index.

    Names with the same label match if they differ only in case or inflection (by the rules of
    `language`), or if they are dates with the same value. A surname, short form or acronym joins
    a full name if that is the only match in the document, the only one before it, or the
    subject of a biography. It does not join a name that one of `relations` links it to.
    """
    names = [parse_name(entity.text, entity.label, language) for entity in entities]
    groups: dict[object, _NameGroup] = {}
    for index, (entity, name) in enumerate(zip(entities, names, strict=True)):
        key = (entity.label, name.stems, name.suffix)
        if (group := groups.get(key)) is None:
            group = groups[key] = _NameGroup(name, entity.label, entity.start)
        elif entity.start < group.first_offset:
            group.first_offset = entity.start
        group.indices.append(index)

    related_indices: dict[int, set[int]] = {}
    for relation in relations:
        related_indices.setdefault(relation.head, set()).add(relation.tail)
        related_indices.setdefault(relation.tail, set()).add(relation.head)

    full_names: dict[tuple[str, str], list[_NameGroup]] = {}
    has_acronyms = any(name.is_acronym for name in names)
    subject_offset = min(
        (group.first_offset for group in groups.values() if group.name.kind == "person"), default=0
    )
    clusters = []
    for group in sorted(groups.values(), key=_measure_fullness, reverse=True):
        if group.name.kind == "date" or (
            group.name.kind in ("location", "other") and not has_acronyms
        ):
            clusters.append(group)
            continue
        if candidates := _find_candidates(group, full_names):
            if len(candidates) > 1 and group.name.kind == "person":
                candidates = _prefer_subject(group, candidates, subject_offset, entities)
            _join_full_names(group, candidates, entities, names, related_indices)
        if group.indices:
            clusters.append(group)
            if not candidates or (group.name.kind == "person" and group.name.is_identifying):
                for term in _list_index_terms(group.name, has_acronyms):
                    full_names.setdefault((group.label, term), []).append(group)
    return sorted(
        [_build_cluster(group, entities, names) for group in clusters],
        key=attrgetter("entity_indices"),
    )


def rank_spelling(text: str, name: Name) -> tuple[int, bool]:
    """Return a sort key that is lowest for the base form of `name`, in mixed case in `text`."""
    has_single_case = text.isupper() or text.islower()
    rank = 2 * has_single_case + text.endswith(("'s", "’s", "'", "’"))
    if name.words is not name.stems:
        rank += sum(map(rank_inflection, name.words, name.stems, strict=True))
    return rank, has_single_case


def _prefer_subject(
    surname: _NameGroup,
    candidates: list[_NameGroup],
    subject_offset: int,
    entities: Sequence[Entity],
) -> list[_NameGroup]:
    """Return only the subject of a biography if `surname` refers to it, or else `candidates`.

    The subject is the document's first person, at `subject_offset`. It has the bare surname before
    any relative occurs, and that surname is much more frequent than any relative's full name.
    """
    offsets = {
        group: min([group.first_offset, *(entities[i].start for i in group.joined_indices)])
        for group in candidates
    }
    subject, *relatives = sorted(candidates, key=offsets.__getitem__)
    relative_count = max(len(group.indices) + len(group.joined_indices) for group in relatives)
    is_biography = (
        surname.name.stems == subject.name.stems[-1:]
        and offsets[subject] == subject_offset
        and surname.first_offset < offsets[relatives[0]]
        and len(surname.indices) >= _MIN_SUBJECT_FREQUENCY_RATIO * relative_count
    )
    return [subject] if is_biography else candidates


def _join_full_names(
    group: _NameGroup,
    candidates: list[_NameGroup],
    entities: Sequence[Entity],
    names: list[Name],
    related_indices: dict[int, set[int]],
) -> None:
    """Move each entity of `group` to the one of `candidates` that it refers to, if there is one."""

    def list_related_names(indices: list[int]) -> set[tuple[tuple[str, ...], str]]:
        return {
            (names[other].stems, names[other].suffix)
            for index in indices
            for other in related_indices.get(index, ())
        }

    # A relation separates all mentions of a full name, but only one mention of a surname.
    separate_names = list_related_names(group.indices) if group.name.is_identifying else ()
    remaining_indices = []
    for index in group.indices:
        target = _select_full_name(group, entities[index], names[index], candidates)
        if (
            target
            and (key := (target.name.stems, target.name.suffix)) not in separate_names
            and key not in list_related_names([index])
        ):
            target.joined_indices.append(index)
        else:
            remaining_indices.append(index)
    group.indices = remaining_indices


def _build_cluster(group: _NameGroup, entities: Sequence[Entity], names: list[Name]) -> NameCluster:
    name_index = group.indices[0]
    if len(group.indices) > 1:
        name_index = min(
            group.indices, key=lambda index: rank_spelling(entities[index].text, names[index])
        )
    is_date_value = group.name.kind == "date" and group.name.is_identifying
    name = group.name.words[0] if is_date_value else " ".join(entities[name_index].text.split())
    return NameCluster(name, group.label, sorted(group.indices + group.joined_indices), name_index)


def _measure_fullness(group: _NameGroup) -> tuple[int, bool, int]:
    """Return a sort key by which a name follows all its short forms."""
    return len(group.name.words), bool(group.name.suffix), len("".join(group.name.words))


def _list_index_terms(name: Name, has_acronyms: bool) -> Iterable[str]:
    """Return the terms under which the short forms of `name` look it up."""
    if name.kind == "person":
        if not _CONJUNCTIONS.isdisjoint(name.words):  # the span covers two people
            return ()
        if _is_unspaced(name):
            return {name.words[0][:length] for length in (2, 3)}
        return {name.stems[0].removesuffix(FEMININE_MARKER), *name.stems[1:]}
    terms = list_acronyms(name) if has_acronyms else set()
    return terms.union(name.stems) if name.kind == "organization" else terms


def _is_unspaced(name: Name) -> bool:
    """Return whether `name` is a Chinese, Japanese or Korean full name, with the surname first."""
    return len(name.words) == 1 and name.is_identifying and not name.suffix


def _find_candidates(
    group: _NameGroup, full_names: dict[tuple[str, str], list[_NameGroup]]
) -> list[_NameGroup]:
    """Return the groups in the index `full_names` that `group` can be a short form of."""
    name = group.name
    rarest: list[_NameGroup] | None = None
    for stem in name.stems:
        if len(stem) > 1:  # an initial is not in the index
            postings = full_names.get((group.label, stem.removesuffix(FEMININE_MARKER)))
            if not postings:
                return []
            rarest = postings if rarest is None or len(postings) < len(rarest) else rarest
    if rarest is None or len(rarest) > _MAX_CANDIDATES:
        return []
    is_short_form = _is_short_person_name if name.kind == "person" else _is_short_name
    return [candidate for candidate in rarest if is_short_form(name, candidate.name)]


def _select_full_name(
    group: _NameGroup, entity: Entity, name: Name, candidates: list[_NameGroup]
) -> _NameGroup | None:
    """Return the only one of `candidates` that `entity` of `group`, parsed as `name`, refers to."""
    if name.kind == "person" and len(name.words) == 1 and not name.words[0].isascii():
        candidates = [
            candidate
            for candidate in candidates
            if name.stems[0] != candidate.name.stems[-1]
            or not has_gender_conflict(name.words[0], candidate.name.words, candidate.name.stems[0])
        ]
    if len(candidates) > 1:
        candidates = [other for other in candidates if other.first_offset < entity.start]
    if len(candidates) != 1:
        return None
    (target,) = candidates
    if name.kind != "person" or target.first_offset < group.first_offset:
        return target
    if not name.is_identifying:  # a headline has the surname before the full name
        is_surname = name.stems[-1] == target.name.stems[-1] or _is_unspaced(target.name)
        return target if is_surname or target.first_offset < entity.start else None
    # John Adams, if he comes first, is not John Quincy Adams, unless he is the document's title.
    is_title = (
        group.first_offset == 0 and target.first_offset <= len(entity.text) + _TITLE_GAP_CHARS
    )
    has_patronymic = any(stem.endswith(_PATRONYMIC_ENDINGS) for stem in target.name.stems)
    has_initials = any(len(word) == 1 for word in (*name.words, *target.name.words))
    return target if is_title or has_patronymic or has_initials else None


def _is_short_name(short: Name, full: Name) -> bool:
    """Return whether `short` is an acronym of `full`, or lacks its legal form or a designator."""
    if short.is_acronym and short.words[0] in list_acronyms(full):
        return True
    if short.kind != "organization" or short.suffix not in ("", full.suffix):
        return False
    if _DESIGNATORS.issuperset(short.stems):
        return False
    omitted = [
        word
        for word, stem in zip(full.words, full.stems, strict=True)
        if stem not in short.stems and word not in _DESIGNATORS and stem not in _DESIGNATORS
    ]
    return not omitted and _is_subsequence(short.stems, iter(full.stems))


def _is_short_person_name(short: Name, full: Name) -> bool:
    """Return whether `short` is `full` with words omitted or reduced to initials."""
    if _is_unspaced(full):
        return not short.is_identifying and full.words[0].startswith(short.words[0])
    if short.suffix != full.suffix and (short.suffix or short.is_identifying):
        return False
    if len(short.words) == 1:
        if short.words[0] in FUNCTION_WORDS:
            return False
        # "Peters" is the genitive of a surname, but not of the given name in "Peter Roth".
        is_given_name = short.stems[0] == full.stems[0].removesuffix(FEMININE_MARKER) and (
            short.words[0] != full.words[0] + "s"
        )
        return is_given_name or short.stems[0] == full.stems[-1]
    # "Paul Roth" is not "Hans Paul Roth" unless it is a surname with a particle ("van Gogh").
    has_same_start = full.stems[0] == short.stems[0] or full.words[0][0] == short.words[0]
    has_same_end = full.stems[-1] == short.stems[-1]
    if not has_same_start:
        return not short.is_identifying and full.stems[-len(short.stems) :] == short.stems
    is_patronymic = short.stems[-1].endswith(_PATRONYMIC_ENDINGS)
    return (has_same_end or is_patronymic) and _is_subsequence(short.stems, iter(full.stems))


def _is_subsequence(short_stems: Sequence[str], full_stems: Iterator[str]) -> bool:
    """Return whether `short_stems`, which may be initials, occur in `full_stems` in order."""
    return all(any(short in (full, full[0]) for full in full_stems) for short in short_stems)
