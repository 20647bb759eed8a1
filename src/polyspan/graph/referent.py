"""The unit of entity linking, and the union-find structure that merges such units."""

from dataclasses import dataclass, field

from polyspan.graph.model import Node
from polyspan.text.name_parsing import NameKind

type NameKey = tuple[str, tuple[str, ...], str]
"""An entity label, the words or stems of a name, and its suffix."""

# The suffixes of the keys of names that are not compared: canonical names and local names.
CANONICAL, LOCAL = "\0", "\1"


@dataclass(slots=True, eq=False)
class Referent:
    """The name clusters that have the same full name, as an element of a union-find forest.

    `name` is the best spelling so far, and `node` is set when all referents have been merged.
    """

    key: NameKey
    name: str
    rank: tuple[int, bool]  # of `name`, from `rank_spelling`
    kind: NameKind
    is_acronym: bool
    spellings: tuple[str, ...] | set[str] = ()  # the spellings of the mentions
    stem_keys: tuple[NameKey, ...] = ()  # the name's stems in each language, if they are not `key`
    short_keys: tuple[NameKey, ...] = ()  # the short forms that some document uses for this name
    mention_count: int = 0
    document_indices: list[int] = field(default_factory=list)
    parent: Referent | None = None
    node: Node | None = None

    def find_root(self) -> Referent:
        """Return the representative of the referents that were merged with this one."""
        root = self
        while root.parent:
            root.parent = root.parent.parent or root.parent
            root = root.parent
        return root

    def add_mention(self, spelling: str, document_index: int) -> None:
        """Count a mention with the text `spelling` in the document at `document_index`."""
        self.mention_count += 1
        if not self.document_indices or self.document_indices[-1] != document_index:
            self.document_indices.append(document_index)
        if spelling not in self.spellings:
            if isinstance(self.spellings, set):
                self.spellings.add(spelling)
            elif len(self.spellings) < 8:  # a tuple takes a fifth of a set's memory
                self.spellings = (*self.spellings, self.name if spelling == self.name else spelling)
            else:
                self.spellings = {*self.spellings, spelling}


def merge_referents(first: Referent, second: Referent) -> None:
    """Merge the sets of `first` and `second`, unless each has a canonical name of its own."""
    first, second = first.find_root(), second.find_root()
    if second.key[2] == CANONICAL:  # a canonical name stays the root of its set
        first, second = second, first
    if first is not second and second.key[2] != CANONICAL:
        second.parent = first
