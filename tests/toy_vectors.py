"""Two synthetic languages whose word vectors differ by a rotation, and a parallel corpus."""

import gzip
import lzma

import numpy as np
import toy

from polyspan import Document, Entity
from polyspan.text.words import split_words
from polyspan.vectors.table import Vectors

WIDTH = 24


def translate_word(word):
    """Transliterate `word` into Cyrillic letter by letter, so that offsets are preserved."""
    shifted = (
        chr(ord(char) - 97 + 0x430) if char.islower() else chr(ord(char) - 65 + 0x410)
        for char in word
    )
    return "".join(shifted) if word.isalpha() else word


def translate_document(document, language="xx"):
    """Return `document` with its words translated and its language set to `language`."""
    chars = list(document.text)
    for start, end in split_words(document.text):
        chars[start:end] = translate_word(document.text[start:end])
    entities = [Entity(entity.start, entity.end, entity.label) for entity in document.entities]
    return Document("".join(chars), entities, document.relations, language=language)


def make_bilingual_vectors(word_count=600, noise=0.03, seed=0):
    """Return source and target vectors of `word_count` words, and (target, source) word pairs.

    The target is a scaled rotation of the source plus Gaussian `noise`, drawn with `seed`.
    """
    rng = np.random.default_rng(seed)
    corpus_words = {
        document.text[start:end]
        for document in toy.make_corpus(200)
        for start, end in split_words(document.text)
    }
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (word_count - len(corpus_words), 7))
    words = [*sorted(corpus_words), *map("".join, letters)]
    centers = rng.normal(size=(12, WIDTH))[np.minimum(rng.geometric(0.25, word_count), 12) - 1]
    source = (centers + rng.normal(size=centers.shape)) * np.geomspace(2, 0.5, WIDTH) + 0.3
    rotation = np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0]
    target = 5 * (source + noise * rng.normal(size=source.shape)) @ rotation
    return (
        Vectors(words, source.astype(np.float32), "en.vec"),
        Vectors(list(map(translate_word, words)), target.astype(np.float32), "xx.vec"),
        [(translate_word(word), word) for word in words if word.isalpha() and word != "works"],
    )


def read_word2vec(path):
    """Return the words and matrix of `path`, parsed strictly by the layout of the word2vec tool."""
    with {".gz": gzip.open, ".xz": lzma.open}.get(path.suffix, open)(path, "rb") as file:
        word_count, width = map(int, file.readline().split(b" "))
        words, rows = [], []
        for _ in range(word_count):
            words.append(b"".join(iter(lambda: file.read(1), b" ")).decode())
            if ".bin" in path.suffixes:
                rows.append(np.frombuffer(file.read(4 * width), "<f4"))
                assert file.read(1) == b"\n"
            else:
                rows.append([float(cell) for cell in file.readline().split(b" ")])
        assert not file.read()
    return words, np.array(rows).reshape(word_count, width)
