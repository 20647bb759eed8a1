"""The documents of a training run: filtering, the dev split, languages and the fingerprint."""

import hashlib
import json
import random
from collections.abc import Sequence

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.core.progress import Progress
from polyspan.storage.language_embeddings import LanguageEmbeddings
from polyspan.storage.manifest import LanguageSpec
from polyspan.text.language_identification import LanguageCounter, match_language
from polyspan.text.segmentation import split_into_sentence_documents

_DEV_STRIDE = 10  # every tenth document is held out
_MAX_DEV_CHARS = 300_000  # more would slow each epoch without improving model selection
_MIN_DOCUMENTS = 30  # with fewer, the dev split is made by sentence


def filter_annotated(documents: Sequence[Document], progress: Progress) -> list[Document]:
    """Return the `documents` whose entities are annotated, and log how many others there are."""
    if skipped_count := sum(document.entities is None for document in documents):
        progress.note(f"Documents skipped as not annotated: {skipped_count:,}.")
    return [document for document in documents if document.entities is not None]


def split_train_dev(
    documents: Sequence[Document], seed: int, progress: Progress
) -> tuple[list[Document], list[Document]]:
    """Return `documents` split at random into train and dev, with up to a tenth in dev.

    Fewer than 30 documents are split into sentences first.
    """
    documents = split_small_corpus(documents)
    train_indices, dev_indices = choose_split_indices(documents, seed, progress)
    return [documents[i] for i in train_indices], [documents[i] for i in dev_indices]


def split_small_corpus(documents: Sequence[Document]) -> Sequence[Document]:
    """Return one document per sentence if `documents` are fewer than 30, or else `documents`."""
    if len(documents) >= _MIN_DOCUMENTS:
        return documents
    return [
        sentence for document in documents for sentence in split_into_sentence_documents(document)
    ]


def choose_split_indices(
    documents: Sequence[Document], seed: int, progress: Progress
) -> tuple[list[int], list[int]]:
    """Return the indices of the train and the dev `documents`, shuffled with `seed`.

    Dev gets a tenth of the documents, or fewer if that would far exceed 300,000 characters. The
    split is stratified by whether a document has relations and entities. Raise DataError for fewer
    than two documents.
    """
    if len(documents) < 2:
        raise DataError("There is too little data for a dev split. Add data, or pass a dev file.")
    indices = random.Random(seed).sample(range(len(documents)), len(documents))
    # Stratify, because with rare annotations either side could get none by chance.
    indices.sort(key=lambda index: (not documents[index].relations, not documents[index].entities))
    char_count = sum(len(document.text) for document in documents)
    stride = max(_DEV_STRIDE, char_count // _MAX_DEV_CHARS)
    dev_indices = indices[1::stride]
    del indices[1::stride]
    progress.note(f"Held out {len(dev_indices):,} of {len(documents):,} documents as dev.")
    return indices, dev_indices


def assign_languages(
    pretrained: LanguageEmbeddings, documents: Sequence[Document], progress: Progress
) -> tuple[LanguageSpec, list[str | None]]:
    """Return the embedded and training languages, and each document's code in `pretrained`.

    The code is None for a language without an embedding. Raise DataError if such a language makes
    up a substantial part of `documents`.
    """
    embeddings, counter = pretrained.embeddings, LanguageCounter()
    codes = [counter.add(document) for document in documents]
    matches = {code: match_language(code, embeddings) for code in counter.find_languages()}
    source_codes = tuple(sorted({code for code in matches.values() if code}))
    if missing := sorted(code for code in counter.find_major_languages() if not matches[code]):
        raise DataError(
            f"Training data is in {missing[0]!r:.40}, and only {', '.join(embeddings)} have "
            "embeddings. Retrain the embeddings with it or, if it is misdetected, pass --language."
        )
    progress.note(f"Source languages: {', '.join(source_codes)}.")
    width = len(embeddings[source_codes[0]])
    languages = LanguageSpec(codes=tuple(embeddings), trained_on=source_codes, width=width)
    return languages, [matches.get(code) for code in codes]


def compute_fingerprint(settings: object, *corpora: Sequence[Document]) -> str:
    """Return a SHA-256 hex digest of `settings` and of the documents in `corpora`.

    `settings` must consist of JSON values (dicts, lists, tuples, strings, numbers and None), so
    that renaming a class or an attribute does not stop an interrupted run from resuming.
    """
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for documents in corpora:
        for document in documents:
            # `default` converts NumPy integers, which callers may give as offsets.
            digest.update(json.dumps(_list_training_inputs(document), default=int).encode())
        digest.update(b"\0")
    return digest.hexdigest()


def _list_training_inputs(document: Document) -> list[object]:
    """Return the values of `document` that can affect training, as JSON values."""
    entities, relations = document.entities, document.relations
    return [
        document.text,
        entities and [(entity.start, entity.end, entity.label) for entity in entities],
        relations and [(relation.head, relation.tail, relation.label) for relation in relations],
        document.language,
        document.words,
        document.sentences,
        None if document.covers is None else sorted(document.covers),
        document.arguments_only,
        [annotation.span for annotation in document.unusable if annotation.span],
    ]
