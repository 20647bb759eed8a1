"""The model card, in the Hugging Face Hub's format. It contains no training text."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from polyspan.storage.manifest import Manifest
from polyspan.storage.saved_model import MODEL_CARD_FILE

_FRONT_MATTER_PATTERN = re.compile(r"\A---\n.*?\n---\n", re.DOTALL)


def write_model_card(
    directory: Path, manifest: Manifest, facts: Mapping[str, str], source: Path | None = None
) -> None:
    """Write README.md in `directory`, with the labels of `manifest` and one line for each fact.

    `facts` maps titles to Markdown text. `source` is the directory of the model that this model was
    derived from. Its card is quoted, because its credits and license still apply.
    """
    config, schema, backbone = manifest.config, manifest.schema, manifest.backbone
    metadata: dict[str, object] = {
        "library_name": "polyspan",
        "pipeline_tag": "token-classification",
        "tags": ["named-entity-recognition"] * bool(schema.entity_labels)
        + ["relation-extraction"] * bool(schema.pair_classes),
    }
    if backbone and backbone.revision:
        metadata["base_model"] = backbone.name
    rows = {
        "Entities": _format_names(schema.entity_labels),
        "Relations": _format_names(schema.relation_labels),
        "Reads": _format_names([config.vectors or Path(config.backbone).name]),
        **facts,
    }
    lines = [
        *("---", *(f"{key}: {json.dumps(value)}" for key, value in metadata.items()), "---"),
        "\n# A polyspan model\n",
        '```sh\npolyspan extract -m FOLDER_OR_HUB_NAME "Some text."\n```\n',
        *(f"- **{title}:** {value}" for title, value in rows.items() if value),
        "\nEntities do not nest, and relations stay within a sentence. There is no coreference or",
        "linking. Before you publish this model, add its data's credits and licence here.",
    ]
    if source and (source / MODEL_CARD_FILE).is_file():
        source_card = (source / MODEL_CARD_FILE).read_text("utf-8", "replace")
        source_lines = _FRONT_MATTER_PATTERN.sub("", source_card).strip().splitlines()
        lines += ["\n## The model that it started from\n", *(f"> {line}" for line in source_lines)]
    (directory / MODEL_CARD_FILE).write_text("\n".join(lines) + "\n", "utf-8", "replace")


def escape_markdown(name: str) -> str:
    """Return the user-supplied `name` as a one-line code span, so that it is never markup.

    Backticks become apostrophes, and whitespace is collapsed.
    """
    return "`" + " ".join(name.replace("`", "'").split()) + "`"


def _format_names(names: Iterable[str]) -> str:
    """Return `names` as a comma-separated list of code spans."""
    return ", ".join(map(escape_markdown, names))
