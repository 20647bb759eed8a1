"""Train the baseline tagger with transformers and PEFT: LoRA, bf16, length bucketing, no dropout.

Run it in a separate process, with the data directory and the output directory as its arguments.
"""

import json
import random
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from seqeval.metrics import f1_score

from benchmarks.common import iter_sentences
from benchmarks.protocols import create_protocol
from polyspan import Document, ModelConfig

TAGS = ["O", *(f"{prefix}-{label}" for label in ("PER", "ORG", "LOC", "MISC") for prefix in "BI")]
_IGNORE_INDEX = -100
_SENTENCES_PER_BATCH = 32

TaggedSentence = tuple[list[str], list[int]]  # words, and an index into TAGS for each


def iter_tagged_sentences(documents: Iterable[Document]) -> Iterator[TaggedSentence]:
    """Yield the words and BIO tag ids of each sentence of the tokenized `documents`."""
    for sentence in iter_sentences(documents):
        words, tag_ids = sentence.words or (), []
        for start, _ in words:
            enclosing = (
                entity for entity in sentence.entities or () if entity.start <= start < entity.end
            )
            entity = next(enclosing, None)
            tag = f"{'BI'[start > entity.start]}-{entity.label}" if entity else "O"
            tag_ids.append(TAGS.index(tag))
        yield [sentence.text[start:end] for start, end in words], tag_ids


def build_batches(tokenizer: Any, sentences: Sequence[TaggedSentence]) -> list[Any]:
    """Return `sentences` encoded by `tokenizer`, in padded batches sorted by length.

    Only the first piece of each word has a label.
    """
    examples = []
    for words, tag_ids in sentences:
        encoding = tokenizer(words, is_split_into_words=True, truncation=True)
        word_ids = encoding.word_ids()
        labels = [
            _IGNORE_INDEX if word_id is None or word_id == previous_id else tag_ids[word_id]
            for previous_id, word_id in zip([None, *word_ids], word_ids, strict=False)
        ]
        examples.append({**encoding, "labels": labels})
    examples.sort(key=lambda example: len(example["labels"]))
    collate = transformers.DataCollatorForTokenClassification(tokenizer)
    starts = range(0, len(examples), _SENTENCES_PER_BATCH)
    return [collate(examples[start : start + _SENTENCES_PER_BATCH]) for start in starts]


def train_epoch(model: Any, batches: list[Any]) -> None:
    """Train `model` on each of `batches` once, in random order, with AdamW and linear decay."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, 1e-3, fused=True)
    step_count = len(batches)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, step_count // 10, step_count)
    for batch in random.Random(0).sample(batches, step_count):
        with torch.autocast("cpu", torch.bfloat16):
            model(**batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


@torch.no_grad()
def compute_f1(model: Any, batches: list[Any]) -> float:
    """Return seqeval's entity-level F1 of `model` on `batches`, from 0 to 1."""
    gold, predicted = [], []
    for batch in batches:
        with torch.autocast("cpu", torch.bfloat16):
            batch_predictions = model(**batch).logits.argmax(dim=-1)
        for gold_ids, predicted_ids in zip(batch["labels"], batch_predictions, strict=True):
            is_labeled = gold_ids != _IGNORE_INDEX
            gold.append([TAGS[tag_id] for tag_id in gold_ids[is_labeled]])
            predicted.append([TAGS[tag_id] for tag_id in predicted_ids[is_labeled]])
    return float(f1_score(gold, predicted))


def train_tagger(data_directory: Path, output_directory: Path) -> None:
    """Train for one epoch on CoNLL English in `data_directory`, and save to `output_directory`.

    Beside the merged model, it writes sample.json, with sentences for int8 calibration, and
    cost.json, with the training seconds, the word count and the dev F1.
    """
    protocol = create_protocol("conll", data_directory)
    train = list(iter_tagged_sentences(protocol.read_without_test_sentences(["en"], "train")[0]))
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(ModelConfig.backbone)
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        ModelConfig.backbone,
        id2label=dict(enumerate(TAGS)),
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
    )
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="TOKEN_CLS", r=16, lora_alpha=32))
    for module in model.modules():  # frozen weights stored in bf16 need no cast in each step
        if isinstance(module, torch.nn.Linear) and not module.weight.requires_grad:
            module.bfloat16()
    start_time = time.perf_counter()
    train_epoch(model.train(), build_batches(tokenizer, train))
    seconds = time.perf_counter() - start_time
    dev = list(iter_tagged_sentences(protocol.read_split("en", "dev")))
    measurements = {
        "seconds": seconds,
        "words": sum(len(words) for words, _ in train),
        "f1": compute_f1(model.eval(), build_batches(tokenizer, dev)),
    }
    model.float().merge_and_unload().save_pretrained(output_directory)
    tokenizer.save_pretrained(output_directory)
    calibration_texts = [" ".join(words) for words, _ in random.Random(0).sample(train, 100)]
    (output_directory / "sample.json").write_text(json.dumps(calibration_texts))
    (output_directory / "cost.json").write_text(json.dumps(measurements))


if __name__ == "__main__":
    train_tagger(*map(Path, sys.argv[1:]))
