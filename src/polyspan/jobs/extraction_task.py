"""What an extraction job does to each document, in this process or on a Ray worker."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING

from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.formats.reader import BadRecordHandler
from polyspan.inference.predictions import UNREADABLE_WORDS

if TYPE_CHECKING:
    from polyspan.inference.extractor import Extractor


@dataclass(frozen=True)
class ExtractionTask:
    """An extractor with its options. Unpickling it loads the model once in each process."""

    extractor: Extractor
    given_entities: bool

    @property
    def settings(self) -> list[object]:
        """Everything that affects the results, as JSON values, for the resume fingerprint."""
        return [version("polyspan"), self.extractor.identity, self.given_entities]

    def process_documents(
        self, documents: Iterable[Document], on_done: Callable[[int], None] = lambda count: None
    ) -> Iterator[Document]:
        """Yield the result for each of `documents`, and pass finished char counts to `on_done`."""
        return self.extractor.pipe(documents, given_entities=self.given_entities, on_done=on_done)

    def is_accepted(self, document: Document, on_bad_record: BadRecordHandler) -> bool:
        """Return whether `document` can be processed. If not, pass the error to `on_bad_record`."""
        try:
            self.extractor.check(document, given_entities=self.given_entities)
        except DataError as error:
            on_bad_record(error)
            return False
        return True


def count_unreadable_words(result: Document) -> int:
    """Return the number of words in `result` that the backbone could not tokenize."""
    word_count: int = result.extra.get(UNREADABLE_WORDS, 0)
    return word_count
