"""Names that are the same in every run, although the objects' own names are partly random."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct, field

from kubeling._apimachinery.names import MAX_GENERATED_NAME_PREFIX
from kubeling._apimachinery.objects import Obj, dig, name_of

UID = re.compile("[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
WORD = re.compile("[A-Za-z0-9]+")
# A number this long is a time, which two quick runs may share.
_TIME = re.compile("[0-9]{8,}")
_SUFFIX_LENGTH = 5


class SeenNames(Struct):
    """The words of all the names that one run has had."""

    words: set[str] = field(default_factory=set)
    # Those that end a generated name. A seeded cluster repeats them, but only until a trial changes the order.
    generated: set[str] = field(default_factory=set)

    def add(self, objects: Iterable[Obj]) -> None:
        for obj in objects:
            words = WORD.findall(UID.sub("", name_of(obj)))
            self.words.update(words)
            if _has_generated_name(obj):
                self.generated.update(words[-1:])


def _has_generated_name(obj: Obj) -> bool:
    """A StatefulSet's pod has a `generateName` too, but its name ends in its ordinal."""
    prefix = dig(obj, "metadata", "generateName")
    return bool(prefix) and name_of(obj)[:-_SUFFIX_LENGTH] == prefix[:MAX_GENERATED_NAME_PREFIX]


class Vocabulary:
    """The words that every clean run has in its names. Any other word of a name is taken to be random."""

    def __init__(self, runs: Sequence[SeenNames]) -> None:
        shared = set.intersection(*(run.words - run.generated for run in runs))
        self._words = {word for word in shared if not _TIME.fullmatch(word)}
        self._stable: dict[str, str] = {}

    def stable(self, name: str) -> str:
        """The name with `*` for each random part."""
        if name not in self._stable:
            self._stable[name] = WORD.sub(lambda word: word[0] if word[0] in self._words else "*", UID.sub("*", name))
        return self._stable[name]

    def random_words(self, run: SeenNames) -> set[str]:
        """Shorter ones are left out, since they would be found in values that have nothing to do with a name."""
        return {word for word in run.words - self._words if len(word) >= 4}
