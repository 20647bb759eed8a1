"""Entity linking across documents: which name clusters denote the same entity."""

import re
from collections.abc import Iterator, Sequence
from operator import attrgetter, itemgetter

import xxhash

from polyspan.core.document import Document, Entity
from polyspan.graph.aliases import AliasTable
from polyspan.graph.model import Node
from polyspan.graph.referent import CANONICAL, LOCAL, NameKey, Referent, merge_referents
from polyspan.graph.romanization import merge_across_scripts
from polyspan.text.language_identification import detect_language
from polyspan.text.name_parsing import Name, fold_name, parse_name
from polyspan.text.names import cluster_entities, rank_spelling

_LANGUAGE_SAMPLE_CHARS = 300
_ENGLISH_WORD = re.compile(" (?:the|and|for|from|with|born) ")


class EntityLinker:
    """Assigns the entities of documents to referents, and then merges those into nodes."""

    def __init__(self, aliases: AliasTable) -> None:
        self._aliases = aliases
        self._referents: dict[NameKey, Referent] = {}
        self._document_count = 0

    def link_document(self, document: Document, document_id: str) -> list[Referent]:
        """Return the referent of each entity of `document`."""
        entities = document.entities or ()
        self._document_count += 1
        if not entities:
            return []
        language, local_scope = _identify_language(document), ""
        referents: dict[int, Referent] = {}
        for cluster in cluster_entities(entities, language, document.relations or ()):
            full_entity = entities[cluster.name_index]
            names = {
                entities[index].text: parse_name(entities[index].text, cluster.label, language)
                for index in cluster.entity_indices
            }
            name = names[full_entity.text]
            listed = self._find_listed_referents(names, cluster.label) if self._aliases else {}
            referent = _select_listed_referent(listed, names, full_entity) if listed else None
            if referent is None and name.is_identifying:
                referent = self._register_name(cluster.name, name, cluster.label)
            elif referent is None:
                local_scope = local_scope or _hash_document(document, document_id)
                key = (cluster.label, (local_scope, f"{full_entity.start}:{cluster.name}"), LOCAL)
                referent = self._get_referent(key, cluster.name, name)
            if len(names) > 1 and name.is_identifying:
                _add_short_keys(referent, name, [names[text] for text in names.keys() - listed])
            for index in cluster.entity_indices:
                text = entities[index].text
                referents[index] = listed.get(text, referent)
                referents[index].add_mention(" ".join(text.split()), self._document_count)
        return [referents[index] for index in range(len(entities))]

    def build_nodes(self) -> list[Node]:
        """Merge the referents, set the `node` of each, and return the nodes. Call this once."""
        self._add_listed_names()
        # Sorting makes the merges independent of the order of the documents.
        referents = sorted(self._referents.values(), key=attrgetter("key"))
        comparable = [item for item in referents if item.key[2] not in (CANONICAL, LOCAL)]
        self._merge_inflections(comparable)
        self._merge_short_forms(referents)
        self._referents.clear()
        merge_across_scripts([item for item in comparable if item.kind not in ("date", "other")])

        merged: dict[Referent, list[Referent]] = {}
        for referent in referents:
            if referent.parent:
                merged.setdefault(root := referent.find_root(), [root]).append(referent)
        named_roots = [
            ((root.key[0], min(merged.get(root, [root]), key=_rank_name).name), root)
            for root in referents
            if not root.parent and any(item.mention_count for item in merged.get(root, [root]))
        ]
        named_roots.sort(key=itemgetter(0))
        return [
            _build_node(node_id, name, merged.get(root, [root]))
            for node_id, ((_, name), root) in enumerate(named_roots)
        ]

    def _get_referent(self, key: NameKey, text: str, name: Name) -> Referent:
        """Return the referent with `key`, named `text` unless it has a better spelling."""
        referent = self._referents.get(key)
        if referent is None:
            referent = self._referents[key] = Referent(
                key, text, rank_spelling(text, name), name.kind, name.is_acronym
            )
        elif text != referent.name or name.words is not name.stems or referent.rank[0]:
            rank = rank_spelling(text, name)
            if (rank, text) < (referent.rank, referent.name):
                referent.rank, referent.name, referent.is_acronym = rank, text, name.is_acronym
        return referent

    def _register_name(self, text: str, name: Name, label: str) -> Referent:
        """Return the referent of the identifying name `text`, which is parsed as `name`."""
        referent = self._get_referent((label, name.words, name.suffix), text, name)
        if name.stems != name.words:
            stem_key = (label, name.stems, name.suffix)
            if stem_key not in referent.stem_keys:
                referent.stem_keys += (stem_key,)
        return referent

    def _get_canonical_referent(self, canonical: str, label: str) -> Referent:
        key = (label, (fold_name(canonical),), CANONICAL)
        return self._get_referent(key, canonical, parse_name(canonical, label))

    def _find_listed_referents(self, names: dict[str, Name], label: str) -> dict[str, Referent]:
        """Return the referent of each text in `names` that the alias table lists."""
        return {
            text: self._get_canonical_referent(canonical, label)
            for text in names
            if (canonical := self._aliases.find_canonical_name(text, label))
        }

    def _add_listed_names(self) -> None:
        """Attach the alias table's full names to their canonical names, so that variants follow."""
        for label in sorted({key[0] for key in self._referents}):
            for text, canonical in sorted(self._aliases.list_names(label)):
                if (name := parse_name(text, label)).is_identifying:
                    merge_referents(
                        self._get_canonical_referent(canonical, label),
                        self._register_name(text, name, label),
                    )

    def _merge_inflections(self, referents: Sequence[Referent]) -> None:
        """Merge the `referents` that have equal stems, or whose stems are another's words."""
        for referent in referents:
            for key in sorted(referent.stem_keys):
                merge_referents(self._referents.setdefault(key, referent), referent)

    def _merge_short_forms(self, referents: Sequence[Referent]) -> None:
        """Merge each short form into its full name, if only one of `referents` can have it."""
        full_names: dict[Referent, set[Referent]] = {}  # by short form
        confirmed: set[Referent] = set()
        for referent in referents:
            root = referent.find_root()
            for key, is_confirmed in _iter_short_keys(referent):
                short = self._referents.get(key)
                if short and (short := short.find_root()) is not root:
                    full_names.setdefault(short, set()).add(root)
                    if is_confirmed:
                        confirmed.add(short)
        for short in sorted(confirmed, key=lambda referent: referent.key):
            if len(full_names[short]) == 1:
                merge_referents(full_names[short].pop(), short)


def _select_listed_referent(
    listed: dict[str, Referent], names: dict[str, Name], full_entity: Entity
) -> Referent | None:
    """Return the referent in `listed` for a cluster's unlisted `names`, ignoring surnames."""
    if full_entity.text in listed:
        return listed[full_entity.text]
    referents = {referent for text, referent in listed.items() if names[text].is_identifying}
    return referents.pop() if len(referents) == 1 else None


def _identify_language(document: Document) -> str:
    """Return the language of `document`, from its start only: detection is slower than linking."""
    sample = document.text[:_LANGUAGE_SAMPLE_CHARS]
    if not document.language and sample.isascii() and _ENGLISH_WORD.search(sample):
        return "en"
    return detect_language(document if document.language else Document(sample))


def _hash_document(document: Document, document_id: str) -> str:
    content = f"{document_id}\0{document.text}".encode(errors="surrogatepass")
    return xxhash.xxh3_128_hexdigest(content)


def _add_short_keys(referent: Referent, full_name: Name, names: list[Name]) -> None:
    """Record the acronyms and shorter full names in `names` as short forms of `referent`."""
    for name in names:
        is_short_form = name.is_acronym or (name.kind == "person" and name.is_identifying)
        key = (referent.key[0], name.stems, name.suffix)
        if is_short_form and name.stems != full_name.stems and key not in referent.short_keys:
            referent.short_keys += (key,)


def _iter_short_keys(referent: Referent) -> Iterator[tuple[NameKey, bool]]:
    """Yield each short key of `referent`, and whether an equal key is sufficient to merge.

    Its `short_keys` and an organization's name without its suffix are sufficient. A person's name
    without middle names is not: John Adams is not John Quincy Adams. CANONICAL and LOCAL referents
    yield only `short_keys`.
    """
    for key in referent.short_keys:
        yield key, True
    if referent.key[2] not in (CANONICAL, LOCAL):
        for label, words, suffix in (referent.key, *referent.stem_keys):
            if referent.kind == "person" and len(words) > 2:
                yield (label, (words[0], words[-1]), suffix), False
            elif suffix and referent.kind == "organization":
                yield (label, words, ""), True


def _rank_name(referent: Referent) -> tuple[object, ...]:
    """Return a sort key that is lowest for the referent that names its node."""
    return (
        referent.key[2] != CANONICAL,
        len(referent.key[1]) == 1,  # a full name precedes its acronym
        referent.rank,
        -len(referent.document_indices),
        -len(referent.name),
        referent.name,
    )


def _build_node(node_id: int, name: str, referents: list[Referent]) -> Node:
    """Return the node that merges `referents`, and release their mentions."""
    spellings = {spelling for referent in referents for spelling in referent.spellings}
    node = Node(
        node_id,
        name,
        referents[0].key[0],
        tuple(sorted(spellings - {name})),
        sum(referent.mention_count for referent in referents),
        len({index for referent in referents for index in referent.document_indices}),
    )
    for referent in referents:
        referent.node, referent.spellings = node, ()
        referent.document_indices.clear()
    return node
