"""ConfigMaps, and the rules for data that Secrets share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, Path, TooLong
from kubeling._apimachinery.objects import NOTHING, Obj
from kubeling._apimachinery.resources import CONFIG_MAPS
from kubeling._apis.columns import AGE, NAME, Column, count_of
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation.fields import UpdateValidator, on_update
from kubeling._apis.validation.formats import config_key_problems

MAX_DATA_BYTES = 1024 * 1024
_DATA, _BINARY_DATA = Path("data"), Path("binaryData")


def data_keys(entries: Mapping[str, str], at: Path) -> Iterator[FieldError]:
    for key in entries:
        for problem in config_key_problems(key):
            yield Invalid(at.key(key), key, problem)


def decoded_size(entries: Mapping[str, str]) -> int:
    return sum(len(text) // 4 * 3 - text[-2:].count("=") for text in entries.values())


def frozen_when_immutable(*fields: str) -> UpdateValidator:
    def check(new: Obj, old: Obj) -> Iterator[FieldError]:
        if old.get("immutable"):
            changed = (field for field in ("immutable", *fields) if new.get(field) != old.get(field))
            yield from (Forbidden(field, "field is immutable when `immutable` is set") for field in changed)

    return check


def _config_map_content(config_map: Obj, _at: Path) -> Iterator[FieldError]:
    texts, binaries = config_map.get("data", NOTHING), config_map.get("binaryData", NOTHING)
    size = sum(map(len, map(str.encode, texts.values())))
    yield from data_keys(texts, _DATA)
    if binaries:
        for key in filter(binaries.__contains__, texts):
            yield Invalid(_DATA.key(key), key, "duplicate of key present in binaryData")
        yield from data_keys(binaries, _BINARY_DATA)
        size += decoded_size(binaries)
    if size > MAX_DATA_BYTES:
        yield TooLong("[]", MAX_DATA_BYTES)


CONFIG_MAP = Strategy(
    resource=CONFIG_MAPS,
    is_mostly_text=True,
    validate_create=(_config_map_content,),
    validate_update=(frozen_when_immutable("data", "binaryData"), on_update(_config_map_content)),
    columns=(NAME, Column("Data", count_of("data", "binaryData")), AGE),
)
