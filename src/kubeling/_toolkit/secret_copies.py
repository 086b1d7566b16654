"""Masks what Secrets hold, wherever it was copied to."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from kubeling._apimachinery.objects import Obj, name_of, namespace_of
from kubeling._toolkit.changes import is_secret, secret_values

_MASK = "***"
# A shorter value, such as "admin" or "5432", occurs in objects by chance, and masking it there would give it away.
_SHORTEST = 8
# In a message it is more likely to be quoted.
_SHORTEST_WORD = 4
# A JSON Web Token, such as a ServiceAccount's, which no Secret need hold.
_TOKEN = re.compile(r"(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*")


class CopyMasker:
    """Masks tokens, and the values of the given Secrets, in other objects and in plain text."""

    def __init__(self, objects: Iterable[Obj]) -> None:
        values: set[str] = set()
        names: set[str] = set()
        for obj in objects:
            names |= {name_of(obj), namespace_of(obj)}
            if is_secret(obj):
                names.update(obj.get("data") or ())
                values |= {value.strip() for value in secret_values(obj)}
        # An annotation or a message may hold the value as JSON spells it.
        values |= {json.dumps(value, ensure_ascii=False)[1:-1] for value in values}
        self._by_start: dict[str, list[str]] = defaultdict(list)
        self._words: list[str] = []
        # A Secret often holds the name of a Service, a namespace or its own key, which is shown anyway.
        for value in sorted(values - names, key=len, reverse=True):
            if len(value) >= _SHORTEST:
                self._by_start[value[:_SHORTEST]].append(value)
            elif len(value) >= _SHORTEST_WORD:
                self._words.append(re.escape(value))
        self._masked: dict[str, str] = {}

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        return [self.value(item) for item in value] if isinstance(value, list) else value

    def text(self, text: str) -> str:
        if len(text) < _SHORTEST:
            return text
        if text not in self._masked:
            self._masked[text] = _TOKEN.sub(_MASK, _MASK.join(self._between_values(text)) if self._by_start else text)
        return self._masked[text]

    def message(self, text: str) -> str:
        """Masks a log or an error, in which a short value counts too if it is not part of a longer word."""
        words = "|".join(self._words)
        return re.sub(rf"(?<![^\W_])(?:{words})(?![^\W_])", _MASK, self.text(text)) if words else self.text(text)

    def _between_values(self, text: str) -> Iterator[str]:
        shown_from = 0
        for at in range(len(text) - _SHORTEST + 1):
            for value in self._by_start.get(text[at : at + _SHORTEST], ()):
                if text.startswith(value, at):
                    if at >= shown_from:
                        yield text[shown_from:at]
                    shown_from = max(shown_from, at + len(value))
                    break
        yield text[shown_from:]
