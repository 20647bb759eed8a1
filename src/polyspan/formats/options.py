"""The options that control how files are read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from polyspan.core.errors import OptionError


def validate_encoding(encoding: str | None) -> None:
    """Raise OptionError unless `encoding` is None or the name of a text codec."""
    if encoding is None:
        return
    try:
        b"text".decode(encoding, errors="replace")
    except LookupError, ValueError:
        raise OptionError(
            f"Invalid encoding={encoding!r}. Expected the name of a Python text codec, such as "
            "utf-8, cp1252, gb18030 or shift_jis."
        ) from None


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How input files are parsed, and how their labels and languages are completed.

    Attributes:
        format: A value of --from; by default, detected for each file.
        text_field: The field or column that holds the text; "text" by default.
        language: The language of documents that specify none.
        rename: Maps old labels to new labels.
        drop: The labels to remove.
        encoding: The codec of text files with no byte order mark; default UTF-8.
        covers: The annotated labels, for records that list none.
        tag_names: The tag of each integer, as in O, B-PER, I-PER.
    """

    format: str | None = None
    text_field: str | None = None
    language: str | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    drop: Collection[str] = ()
    encoding: str | None = None
    covers: Collection[str] | None = None
    tag_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        """Wrap a single `drop` or `covers` label in a tuple, and validate the other options.

        Raise OptionError for an invalid `encoding` or `tag_names`, or an empty new name in
        `rename`.
        """
        validate_encoding(self.encoding)
        for name in ("drop", "covers"):
            if isinstance(label := getattr(self, name), str):
                object.__setattr__(self, name, (label,))
        if self.tag_names is not None and (
            isinstance(self.tag_names, str)
            or not all(isinstance(name, str) and name for name in self.tag_names)
        ):
            raise OptionError(
                f"Invalid tag_names={self.tag_names!r:.80}. Expected a list with the tag of each "
                "integer, such as ['O', 'B-PER', 'I-PER']."
            )
        if not all(self.rename.values()):
            raise OptionError("A label is renamed to nothing. Give a new name, or drop the label.")
