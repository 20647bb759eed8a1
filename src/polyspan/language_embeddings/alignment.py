"""Word similarities across a sentence pair, as in figure 4 of Yan et al. (2021)."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from polyspan.config import ModelConfig
from polyspan.core.document import Document
from polyspan.core.errors import DataError
from polyspan.engines.torch import build_encoder_inputs
from polyspan.nn.factory import TransformerEncoderFactory
from polyspan.storage.backbone import pin_backbone
from polyspan.text.batches import stack_windows
from polyspan.text.passages import join_sentences
from polyspan.text.segmentation import Sentence, segment_document
from polyspan.text.windows import WindowSplitter
from polyspan.text.word_alignment import WordAlignment

_MAX_WORDS = 200


@torch.no_grad()
def align_words(first: str, second: str, backbone: str | None, depth: int | None) -> WordAlignment:
    """Return the cosine similarity of each word of the text `first` with each word of `second`.

    Words are encoded by the first `depth` layers of `backbone`. By default, these are the lower two
    thirds of the default backbone, because the top layers are more language-specific.
    """
    requested = ModelConfig(backbone=backbone or ModelConfig.backbone, tuning="frozen", depth=depth)
    sentences = [_segment_text(text) for text in (first, second)]
    factory = TransformerEncoderFactory(pin_backbone(requested.backbone))
    default_depth = math.ceil(2 * factory.description.layer_count / 3)
    config = factory.resolve_config(replace(requested, depth=depth or default_depth))
    encoder = factory.build_encoder(config)
    window_splitter = WindowSplitter(factory.tokenizer, config.window_pieces)

    def embed_words(sentence: Sentence) -> Tensor:
        """Encode `sentence`, and return its word states [words, width] scaled to unit length."""
        windows = window_splitter(sentence)
        inputs = build_encoder_inputs(encoder, stack_windows(windows), None, torch.device("cpu"))
        states = encoder(*inputs)
        word_states = [states[row, window.output_words] for row, window in enumerate(windows)]
        return torch.nn.functional.normalize(torch.cat(word_states), dim=1)

    first_words, second_words = (
        [sentence.text[start:end] for start, end in sentence.words] for sentence in sentences
    )
    cosines = embed_words(sentences[0]) @ embed_words(sentences[1]).T
    return WordAlignment(first_words, second_words, cosines.numpy())


def _segment_text(text: str) -> Sentence:
    """Return all words of `text` as one Sentence, or raise DataError for none or too many."""
    sentences = list(segment_document(Document(text)))
    word_count = sum(len(sentence.words) for sentence in sentences)
    if not 0 < word_count <= _MAX_WORDS:
        raise DataError(
            f"The text {text!r:.40} has {word_count:,} words. Expected 1 to {_MAX_WORDS}."
        )
    return join_sentences(sentences)
