"""Reads the spouse, mother and child relations of FewRel (Han et al., 2018) as built-in labels."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from polyspan import Document, Entity, Relation
from polyspan.formats.tokenized_text import align_tokens
from polyspan.inference.extractor import Extractor

# Wikidata property -> the built-in label, and the record keys of that label's head and tail.
_PROPERTIES = {"P26": ("spouse_of", "ht"), "P25": ("child_of", "ht"), "P40": ("child_of", "th")}


def read_fewrel(path: Path, tagger: Extractor) -> Iterator[Document]:
    """Yield the sentences of the FewRel file `path`, with the other entities that `tagger` finds.

    FewRel annotates one pair per sentence, so a sentence is kept only if the PER entities that
    `tagger` predicts are exactly that pair.
    """
    records_by_property = json.loads(path.read_bytes())
    documents = []
    for property_id, (label, argument_keys) in _PROPERTIES.items():
        for record in records_by_property[property_id]:
            text, words = align_tokens(record["tokens"])
            mentions = (record[key][2][0] for key in argument_keys)
            pair = [
                Entity(words[word_indices[0]][0], words[word_indices[-1]][1], "PER")
                for word_indices in mentions
            ]
            documents.append(
                Document(text, pair, [Relation(0, 1, label)], sentences=[(0, len(text))])
            )
    for document, prediction in zip(documents, tagger.pipe(documents), strict=True):
        gold, predicted = document.entities or (), prediction.entities or ()
        gold_spans = sorted((entity.start, entity.end) for entity in gold)
        person_spans = [(entity.start, entity.end) for entity in predicted if entity.label == "PER"]
        if gold_spans == person_spans:
            yield replace(
                document,
                entities=[*gold, *(entity for entity in predicted if entity.label != "PER")],
                language="en",
                covers=frozenset({"spouse_of", "child_of"}),
            )
