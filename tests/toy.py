"""Tiny random backbones and a corpus that they can learn, all made offline."""

import json
import random
import string
from dataclasses import replace

from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from polyspan import Document, Entity, Progress, Relation
from polyspan.formats.jsonl import format_json_line

NAMES = {
    "PER": ["Ada", "Bo Li", "Carl Dahl", "Eva Maria Roth", "Ivo"],
    "LOC": ["Oslo", "New York", "Lima", "Rome"],
    "ORG": ["Acme", "Zeta Works", "Uniq"],
}
TEMPLATES = [
    ("PER was born in LOC .", [(0, 1, "born_in")]),
    ("LOC is the home of PER .", [(1, 0, "lives_in")]),
    ("PER was born and lives in LOC .", [(0, 1, "born_in"), (0, 1, "lives_in")]),
    ("PER works for ORG , far from LOC .", [(0, 1, "works_for")]),
    ("PER never saw LOC .", []),
    ("It was a quiet day .", []),
]
WORDS = sorted(
    {word for template, _ in TEMPLATES for word in template.split() if word.islower()}
    | {name.split()[0] for names in NAMES.values() for name in names}
)
CHARS = list(string.ascii_letters + string.digits + string.punctuation + "éöü北京上海在")


def make_sentence(rng, template=None):
    """Return an annotated sentence from `template`, or from a random one of TEMPLATES."""
    pattern, relations = template or rng.choice(TEMPLATES)
    text, entities = "", []
    for word in pattern.split():
        if text and word not in ".,":
            text += " "
        if word in NAMES:
            name = rng.choice(NAMES[word])
            entities.append(Entity(len(text), len(text) + len(name), word))
            word = name
        text += word
    return Document(text, entities, [Relation(*relation) for relation in relations])


def make_corpus(sentence_count, seed=0):
    """Return `sentence_count` annotated documents of one sentence each."""
    rng = random.Random(seed)
    return [make_sentence(rng) for _ in range(sentence_count)]


def make_paragraphs(paragraph_count, seed=0):
    """Yield `paragraph_count` annotated documents of four sentences each."""
    rng = random.Random(seed)
    for _ in range(paragraph_count):
        text, entities, relations = "", [], []
        for sentence in [make_sentence(rng) for _ in range(4)]:
            offset = len(entities)
            relations += [
                Relation(relation.head + offset, relation.tail + offset, relation.label)
                for relation in sentence.relations
            ]
            entities += [
                Entity(entity.start + len(text), entity.end + len(text), entity.label)
                for entity in sentence.entities
            ]
            text += sentence.text + " "
        yield Document(text, entities, relations)


def translate_to_dialect(document, language):
    """Return `document` with the vowels of its lowercase words changed to simulate `language`."""
    vowels = {"en": "aeiou", "de": "eeiou", "es": "aaiou", "nl": "aeiuu"}[language]
    table = str.maketrans("aeiou", vowels)
    words = (word.translate(table) if word.islower() else word for word in document.text.split(" "))
    return replace(document, text=" ".join(words), language=language)


def write_parallel_corpus(directory, languages=("en", "de", "es")):
    """Write 300 parallel lines for each of `languages` into `directory`, and return the paths."""
    rng = random.Random(0)
    lines = [Document(" ".join(rng.choices(WORDS, k=5))) for _ in range(300)]
    for code in languages:
        text = "".join(translate_to_dialect(line, code).text + "\n" for line in lines)
        (directory / f"{code}.txt").write_text(text, encoding="utf-8")
    return [directory / f"{code}.txt" for code in languages]


class RecordingProgress(Progress):
    """Records messages in `notes` and completed fractions in `fractions`.

    Raises KeyboardInterrupt at the fraction `stop_at` of a status that starts with `stop_in`.
    """

    def __init__(self, stop_at=2.0, stop_in=""):
        self.notes, self.fractions, self.stop_at, self.stop_in = [], [], stop_at, stop_in

    def note(self, message):
        self.notes.append(message)

    def advance(self, done, status):
        self.fractions.append(done)
        if (done or 0) >= self.stop_at and status.startswith(self.stop_in):
            raise KeyboardInterrupt


def write_jsonl(path, documents):
    """Write `documents` to `path` as JSON Lines, and return `path`."""
    path.write_text("".join(map(format_json_line, documents)), encoding="utf-8")
    return path


def make_tokenizer(architecture):
    """Build a tokenizer of the architecture's kind: byte-level BPE, WordPiece or SentencePiece."""
    if architecture in ("roberta", "modernbert"):
        pieces = ["<s>", "<pad>", "</s>", "<unk>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
        merges = [(f"Ġ{word[:end]}", word[end]) for word in WORDS for end in range(len(word))]
        merges = sorted(set(merges), key=lambda merge: (len(merge[0]), merge))
        pieces += map("".join, merges)
        vocabulary = {piece: index for index, piece in enumerate(pieces)}
        tokenizer = Tokenizer(models.BPE(vocabulary, merges))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.post_processor = processors.RobertaProcessing(
            ("</s>", 2), ("<s>", 0), True, False
        )
    elif architecture in ("bert", "distilbert", "electra", "mpnet"):
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS, *CHARS, *(f"##{c}" for c in CHARS)]
        pieces = list(dict.fromkeys(pieces))
        vocabulary = {piece: index for index, piece in enumerate(pieces)}
        tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    else:
        pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", "在北", *CHARS, *(f"▁{w}" for w in WORDS)]
        tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=3))
        tokenizer.normalizer = normalizers.NFKC()
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), False)
    tokenizer.add_special_tokens(pieces[:4])
    tokenizer.enable_truncation(16)  # as in some published tokenizers
    return tokenizer


def write_xlm_tokenizer(directory):
    """Write XLM's tokenizer files to `directory`, and return the vocabulary size.

    The vocabulary has only whole words and single characters, not the intermediate merges.
    """
    pieces = ["<s>", "</s>", "<pad>", "<unk>", *CHARS, *(f"{p}</w>" for p in (*CHARS, *WORDS))]
    merges = {}
    for word in WORDS:
        for end in range(1, len(word)):
            merges[f"{word[:end]} {word[end]}{'</w>' * (end == len(word) - 1)} 7\n"] = -end
    vocabulary = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    (directory / "vocab.json").write_text(json.dumps(vocabulary))
    (directory / "merges.txt").write_text("".join(sorted(merges, key=merges.get)))
    (directory / "tokenizer_config.json").write_text('{"do_lowercase_and_remove_accent": false}')
    return len(vocabulary)


_ARCHITECTURE_SETTINGS = {
    "deberta-v2": {
        "relative_attention": True,
        "share_att_key": True,
        "position_buckets": 8,
        "pos_att_type": ["p2c", "c2p"],
        "norm_rel_ebd": "layer_norm",
        "position_biased_input": False,
    },
    "distilbert": {"hidden_dim": 64},
    "electra": {"embedding_size": 16},
    "modernbert": {"local_attention": 4}
    | {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")},
    "xlm": {"embed_init_std": 0.05},
}


def make_backbone(directory, architecture):
    """Save a random two-layer `architecture` with its tokenizer, and return `directory`."""
    import torch
    from transformers import AutoConfig, AutoModelForMaskedLM

    tokenizer = make_tokenizer(architecture)
    is_xlm = architecture == "xlm"
    config = AutoConfig.for_model(
        architecture,
        vocab_size=write_xlm_tokenizer(directory) if is_xlm else tokenizer.get_vocab_size(),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=42,
        initializer_range=0.05,
        **_ARCHITECTURE_SETTINGS.get(architecture, {}),
    )
    torch.manual_seed(0)
    model = AutoModelForMaskedLM.from_config(config)
    model.get_input_embeddings().weight.data *= (
        10  # so that piece embeddings dominate position embeddings
    )
    model.save_pretrained(directory)
    if not is_xlm:
        tokenizer.save(str(directory / "tokenizer.json"))
    return directory


def make_training_options(backbone, *, model=None, **changes):
    """Return options for a tiny model. `model` overrides its config, and `changes` the options."""
    from polyspan import ModelConfig, TrainingOptions

    sizes = {"bottleneck_width": 8, "lstm_width": 24, "type_width": 8, "pair_width": 32}
    config = ModelConfig(backbone=str(backbone), dropout=0.05, **sizes | (model or {}))
    return TrainingOptions(
        model=config,
        **{"epochs": 8, "learning_rate": 1e-2, "case_noise": 0.05, "lower_case": 0.05} | changes,
    )


def edge_case_texts():
    """Return a strategy for text that breaks offsets: marks, joiners, surrogates and CJK."""
    fragments = [
        *["Ada", "Oslo", "was born in", "Dr.", "3.5", "d’Airbus", " ", " ", ". ", "\n", "\r\n\r\n"],
        *["在北京", "。", "ロンドン", "ﾛﾝﾄﾞﾝ", "서울에서", "ลำปางไป", "दिल्ली", "ﷺ", "o\u0308", "ﬃ"],
        *["👩🏽\u200d🚀", "🇧🇷", "\u200b", "\u00ad", "\ufeff", "\u2069", "\x00", "\ud83d", "</s>"],
    ]
    return st.lists(st.sampled_from(fragments) | st.text(max_size=3), max_size=25).map("".join)


def get_entity_spans(document):
    """Return the (start, end, label) of each entity of `document`."""
    return [(entity.start, entity.end, entity.label) for entity in document.entities]


def get_triples(document):
    """Return the set of (head text, label, tail text) of the relations of `document`."""
    return {(head.text, relation.label, tail.text) for head, relation, tail in document.triples()}


def make_unlabeled_documents(sentence_count):
    """Return `sentence_count` English documents without annotations."""
    return [
        Document(document.text, language="en") for document in make_corpus(sentence_count, seed=2)
    ]


def relax_distillation_limits(monkeypatch, min_f1=0.9):
    """Let distillation run on little text, at a tiny model's rate, and accept `min_f1`."""
    from polyspan.adaptation import distillation
    from polyspan.nn.pruning import KeepRatios

    config = distillation.DistillationConfig(
        KeepRatios(1, 0.5, 0.5), 5e-3, {"entities": min_f1, "relations": min_f1}
    )
    monkeypatch.setattr(distillation, "MIN_DISTILLATION_WORDS", 1000)
    monkeypatch.setattr(distillation, "DISTILLATION_CONFIGS", {"fast": config, "small": config})
