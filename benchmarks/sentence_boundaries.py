"""Sentence boundary F1 on the raw text of Universal Dependencies treebanks.

A document's sentences are joined with a space (in Chinese, with nothing), and a blank line stands
where the treebank marks a paragraph. Only boundaries inside paragraphs are scored. A second figure
leaves out the boundaries with no closing mark, which are mostly headlines whose line breaks the
treebank has lost.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from pathlib import Path

from benchmarks.common import create_argument_parser, print_table
from polyspan import Document
from polyspan.scoring.counts import MatchCounts
from polyspan.text.segmentation import segment_document

# Each has its language code, and its path with {} for the split. Two have only one file.
TREEBANKS = {
    "Catalan AnCora": ("ca", "documents/ancora-ca/{}.conllu"),
    "Chinese GSDSimp": ("zh", "entities/uner/Chinese-GSDSIMP/zh_gsdsimp-ud-{}.iob2"),
    "Croatian SET": ("hr", "entities/uner/Croatian-SET/hr_set-ud-{}.iob2"),
    "Czech PDT": ("cs", "documents/pdt-cs/train-ct.conllu"),
    "Danish DDT": ("da", "entities/uner/Danish-DDT/da_ddt-ud-{}.iob2"),
    "English PUD": ("en", "entities/uner/English-PUD/en_pud-ud-{}.iob2"),
    "German PUD": ("de", "entities/uner/German-PUD/de_pud-ud-{}.iob2"),
    "Norwegian Nynorsk": ("nn", "documents/narc-nn/{}.conllu"),
    "Portuguese Bosque": ("pt", "entities/uner/Portuguese-Bosque/pt_bosque-ud-{}.iob2"),
    "Russian RuCor": ("ru", "documents/rucor-ru/dev.conllu"),
    "Serbian SET": ("sr", "entities/uner/Serbian-SET/sr_set-ud-{}.iob2"),
    "Slovak SNK": ("sk", "entities/uner/Slovak-SNK/sk_snk-ud-{}.iob2"),
    "Spanish AnCora": ("es", "documents/ancora-es/{}.conllu"),
    "Swedish Talbanken": ("sv", "entities/uner/Swedish-Talbanken/sv_talbanken-ud-{}.iob2"),
    "English GUM (partly speech)": ("en", "documents/gum-open/{}.conllu"),
    "English EWT (unedited web text)": ("en", "entities/uner/English-EWT/en_ewt-ud-{}.iob2"),
}

_CLOSING_MARK = re.compile(r"[.!?…。！？]\W*$")

FindStarts = Callable[[str, str], Iterable[int]]
"""From a text and its language code to the offsets at which its sentences start."""


def read_paragraphs(path: Path) -> Iterator[list[str]]:
    """Yield the raw sentences of each paragraph, or document, of the treebank at `path`."""
    sentences: list[str] = []
    with path.open(encoding="utf-8") as file:
        for line in file:
            if line.startswith(("# newdoc", "# newpar")) and sentences:
                yield sentences
                sentences = []
            elif line.startswith("# text = "):
                sentences.append(line.removeprefix("# text = ").strip())
    yield sentences


def find_polyspan_starts(text: str, language: str) -> list[int]:
    """Return polyspan's sentence starts in `text`. It does not use `language`."""
    return [sentence.words[0][0] for sentence in segment_document(Document(text))]


def find_sentencex_starts(text: str, language: str) -> list[int]:
    """Return the sentence starts that sentencex finds in `text`, given its `language`."""
    import sentencex

    starts, offset = [], 0
    for sentence in filter(None, map(str.strip, sentencex.segment(language, text))):
        starts.append(start := text.index(sentence, offset))
        offset = start + len(sentence)
    return starts


def compute_f1(path: Path, language: str, find_starts: FindStarts) -> list[float]:
    """Return two F1 scores, in percent, of `find_starts` on the treebank at `path` in `language`.

    The first counts all boundaries, and the second those after a closing mark.
    """
    separator = "" if language == "zh" else " "
    counts = [MatchCounts(), MatchCounts()]
    for sentences in read_paragraphs(path):
        text = separator.join(sentences)
        starts = set(accumulate(len(sentence) + len(separator) for sentence in sentences[:-1]))
        marked = {start for start in starts if _CLOSING_MARK.search(text, max(0, start - 8), start)}
        predicted = set(find_starts(text, language)) - {0}
        for index, expected in enumerate((starts, marked)):
            counts[index] += MatchCounts(
                len(expected & predicted), len(predicted - starts), len(expected - predicted)
            )
    return [100 * count.f1 for count in counts]


def main() -> None:
    """Print the F1 of each segmenter on each treebank."""
    parser = create_argument_parser(__doc__)
    parser.add_argument("--split", default="test", choices=["train", "dev", "test"])
    parser.add_argument("--sentencex", action="store_true", help="also score that library")
    arguments = parser.parse_args()
    segmenters: dict[str, FindStarts] = {"polyspan": find_polyspan_starts}
    if arguments.sentencex:
        segmenters["sentencex"] = find_sentencex_starts
    rows = (
        [name, *(f1 for find in segmenters.values() for f1 in compute_f1(path, language, find))]
        for name, (language, pattern) in TREEBANKS.items()
        if (path := arguments.data / pattern.format(arguments.split)).exists()
    )
    titles = (f"{name}{suffix}" for name in segmenters for suffix in ("", ", after a mark"))
    print_table([arguments.split, *titles], rows)


if __name__ == "__main__":
    main()
