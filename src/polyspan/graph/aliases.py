"""The user's alias table, which assigns names to canonical names."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from polyspan.core.errors import DataError, OptionError
from polyspan.formats.input_stream import open_input_stream
from polyspan.formats.name_tables import detect_delimiter, iter_table_rows
from polyspan.text.name_parsing import fold_name

_ALIAS_COLUMNS = {"alias", "aliases", "variant", "from"}
_CANONICAL_COLUMNS = {"canonical", "canonical name", "canonical_name", "name", "entity", "to"}


class AliasTable:
    """Maps names to canonical names, ignoring case and spacing. A canonical name maps to itself."""

    def __init__(self) -> None:
        # The label "" applies to all labels.
        self._canonical_by_key: dict[tuple[str, str], str] = {}

    def __bool__(self) -> bool:
        return bool(self._canonical_by_key)

    @classmethod
    def from_mapping(cls, canonical_by_alias: Mapping[str, str]) -> Self:
        """Return the table of `canonical_by_alias`. Raise OptionError if an entry is invalid."""
        table = cls()
        for alias, canonical in canonical_by_alias.items():
            if not all(isinstance(name, str) and name.strip() for name in (alias, canonical)):
                raise OptionError(
                    f"aliases maps {alias!r:.60} to {canonical!r:.60}. Expected two non-empty "
                    "strings: an alias and its canonical name."
                )
            if conflict := table._add_alias(alias, canonical, ""):
                raise OptionError(f"Invalid aliases: {conflict}")
        return table

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read the CSV or TSV file `path`: an alias, its canonical name and optionally a label."""
        with open_input_stream(path) as stream:
            text = stream.read_text()
        table = cls()
        for line_number, alias, canonical, label in _parse_rows(text, path):
            if conflict := table._add_alias(alias, canonical, label):
                raise DataError(f"{path}:{line_number}: {conflict}")
        return table

    def find_canonical_name(self, name: str, label: str) -> str | None:
        """Return the canonical name of the entity `name` with `label`, or None."""
        folded = fold_name(name)
        return self._canonical_by_key.get((folded, label.casefold())) or self._canonical_by_key.get(
            (folded, "")
        )

    def list_names(self, label: str) -> Iterator[tuple[str, str]]:
        """Yield each folded name that applies to `label`, with its canonical name."""
        for name, row_label in self._canonical_by_key:
            if row_label in ("", label.casefold()):
                yield name, self.find_canonical_name(name, label) or name

    def _add_alias(self, alias: str, canonical: str, label: str) -> str | None:
        """Add a row, or return the description of its conflict with an earlier row."""
        canonical = " ".join(canonical.split())
        for name in (canonical, alias):
            key = (fold_name(name), label.casefold())
            previous = self._canonical_by_key.setdefault(key, canonical)
            if fold_name(previous) != fold_name(canonical):
                return (
                    f"{name!r:.60} belongs to both {previous!r:.60} and {canonical!r:.60}. Give "
                    "each name one canonical name, which is not itself an alias of another."
                )
            canonical = previous
        return None


def _parse_rows(text: str, path: Path) -> Iterator[tuple[int, str, str, str]]:
    """Yield the line number, alias, canonical name and label of each row of the table `text`."""
    delimiter = detect_delimiter(text)
    columns: list[int] = []  # of the alias, the canonical name and the label
    column_count = 2
    for line_number, row in iter_table_rows(text, delimiter, path):
        cells = [cell.strip() for cell in row]
        if not columns:
            columns = _find_header_columns(cells)
            if columns:
                column_count = len(cells)
                continue
            columns = [0, 1, -1]
        cells += [""] * (column_count + 1)
        alias, canonical, label = (cells[column] for column in columns)
        if not alias or not canonical or any(cells[column_count:]) or "\n" in alias + canonical:
            raise DataError(
                f"{path}:{line_number}: expected an alias and a canonical name, got "
                f"{row!r:.100}. Quote a name that contains {delimiter!r}. A third column needs "
                f"the header {delimiter.join(('alias', 'canonical', 'label'))}."
            )
        yield line_number, alias, canonical, label


def _find_header_columns(cells: list[str]) -> list[int]:
    """Return the indices of the alias, canonical name and label (or -1), or [] for no header."""
    titles = [cell.casefold() for cell in cells]
    columns = [
        next((index for index, title in enumerate(titles) if title in names), -1)
        for names in (_ALIAS_COLUMNS, _CANONICAL_COLUMNS, {"label", "type"})
    ]
    if columns[0] < 0 and titles[0] == "name":  # as in "name,canonical"
        columns[:2] = 0, 1 if titles[1:2] and titles[1] in _CANONICAL_COLUMNS else -1
    return columns if min(columns[:2]) >= 0 else []
