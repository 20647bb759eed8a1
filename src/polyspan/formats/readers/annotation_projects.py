"""Decisions that need a whole annotation project: merging texts, and what is annotated."""

import pickle
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

from polyspan.core.document import Document
from polyspan.formats.input_stream import STDIN_PATH
from polyspan.formats.readers import brat
from polyspan.formats.readers.annotator_versions import (
    merge_doccano_versions,
    merge_prodigy_versions,
)

# These write the same for "no relations in this text" and "no relations in this project".
_AMBIGUOUS_FORMATS = frozenset({
    "brat", "label-studio", "doccano", "prodigy", "spacy", "pubtator", "bioc-json", "bioc-xml",
})  # fmt: skip
# These also distribute text that nobody has annotated.
_OPTIONALLY_ANNOTATED_FORMATS = frozenset({"pubtator", "bioc-json", "bioc-xml"})
_SPOOL_MEMORY_BYTES = 32 << 20


class ProjectEntry(NamedTuple):
    """A document with the file and the format that it was read from."""

    path: Path
    format: str
    document: Document


def resolve_project(entries: Iterable[ProjectEntry]) -> Iterator[ProjectEntry]:
    """Yield `entries`, with annotators' versions of the same text merged into one document.

    `relations` or `entities` becomes None where the project does not annotate them. Entries stream
    through until one depends on later ones. The remainder is spooled to a temporary file, which
    keeps the order, bounds the memory, and works for pipes.
    """
    project = _Project()
    remaining = iter(entries)
    for entry in remaining:
        if _is_mergeable(entry) or project.lacks_relations(entry):
            yield from _resolve_spooled(chain([entry], remaining), project)
            return
        project.add_entry(entry)
        yield entry


class _Project:
    """Tracks which scopes, each a file or a brat configuration, have entities and relations."""

    def __init__(self) -> None:
        """Start with no known annotations, and with cached look-ups of brat configurations."""
        self._relation_scopes: set[Path | None] = set()
        self._entity_files: set[Path] = set()
        self._find_configuration = cache(brat.find_configuration)
        self._declares_relations = cache(brat.declares_relations)

    def add_entry(self, entry: ProjectEntry) -> None:
        """Record that the file of `entry` has entities, and its scope relations, if `entry` does.

        The scope is its brat configuration or else its file. Unusable annotations count.
        """
        document = entry.document
        kinds = {unusable.kind for unusable in document.unusable}
        if document.relations or "relation" in kinds:
            self._relation_scopes.add(self._get_scope(entry))
        if document.entities or "entity" in kinds:
            self._entity_files.add(entry.path)

    def lacks_relations(self, entry: ProjectEntry) -> bool:
        """Return whether the empty `relations` of `entry` mean "not annotated" rather than "none".

        That holds if its format writes both alike, and its file or brat configuration has shown no
        sign of relation annotation so far.
        """
        document = entry.document
        if entry.format not in _AMBIGUOUS_FORMATS or document.relations != ():
            return False
        if entry.format == "prodigy" and document.extra.get("_view_id") == "relations":
            return False
        scope = self._get_scope(entry)
        if entry.format == "brat" and scope and self._declares_relations(scope):
            return False
        return scope not in self._relation_scopes

    def lacks_entities(self, entry: ProjectEntry) -> bool:
        """Return whether `entry` is not annotated for entities.

        That holds for PubTator, BioC or a Label Studio classification task, if no entry added from
        its file has an entity.
        """
        if entry.path in self._entity_files:
            return False
        return entry.format in _OPTIONALLY_ANNOTATED_FORMATS or (
            entry.format == "label-studio"
            and any(unusable.cause.endswith(" results") for unusable in entry.document.unusable)
        )

    def _get_scope(self, entry: ProjectEntry) -> Path | None:
        """Return the brat configuration that applies to `entry`, or else its file."""
        return self._find_configuration(entry.path.parent) if entry.format == "brat" else entry.path


def _is_mergeable(entry: ProjectEntry) -> bool:
    """Return whether other entries may be other annotators' versions of `entry`.

    That holds for a doccano file's example with an ID, and an answered Prodigy task with an input
    hash.
    """
    document = entry.document
    if entry.format == "doccano":
        return document.id is not None and entry.path != STDIN_PATH
    return entry.format == "prodigy" and {"_input_hash", "answer"} <= document.extra.keys()


def _resolve_spooled(entries: Iterable[ProjectEntry], project: _Project) -> Iterator[ProjectEntry]:
    """Add all `entries` to `project`, then yield one merged entry for each text's versions.

    Entries are buffered in a temporary file, and yielded in order of first occurrence.
    """
    offsets_by_key: dict[Hashable, list[int]] = {}
    occurrences: Counter[Hashable] = Counter()
    # Only this function writes the anonymous file that it unpickles.
    with SpooledTemporaryFile(_SPOOL_MEMORY_BYTES) as spool:
        for entry in entries:
            project.add_entry(entry)
            key: Hashable = spool.tell()
            if _is_mergeable(entry):
                document = entry.document
                key = entry.path.parent, hash(document.text), len(document.text)
                if entry.format == "prodigy":
                    key = key, repr(document.extra["_input_hash"])
                else:  # a repetition inside one member's file is another example
                    occurrences[entry.path, key, document.id] += 1
                    key = key, document.id, occurrences[entry.path, key, document.id]
            offsets_by_key.setdefault(key, []).append(spool.tell())
            pickle.dump(entry, spool)

        for offsets in offsets_by_key.values():
            versions: list[ProjectEntry] = []
            for offset in offsets:
                spool.seek(offset)
                versions.append(pickle.load(spool))
            yield _merge_entries(versions, project)


def _merge_entries(versions: list[ProjectEntry], project: _Project) -> ProjectEntry:
    """Return the doccano or Prodigy `versions` of one text as a single entry.

    Its `relations` or `entities` is None if `project` does not annotate them.
    """
    first = versions[0]
    document = first.document
    if len(versions) > 1:
        merge = merge_doccano_versions if first.format == "doccano" else merge_prodigy_versions
        document = merge([version.document for version in versions])
    if all(project.lacks_relations(version._replace(document=document)) for version in versions):
        document = replace(document, relations=None)
    if project.lacks_entities(first):
        document = replace(document, entities=None, relations=None)
    return first._replace(document=document)
