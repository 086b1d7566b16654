"""Rust's regex crate, which matches in linear time. pydantic-core has it, with wheels for every platform."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache


@lru_cache(maxsize=1024)
def rust_matcher(source: str) -> Callable[[str], bool] | None:
    """Tells whether an expression in Rust's dialect matches anywhere in a text. None if Rust refuses it."""
    # Most schemas have no pattern, so the library is loaded on first use.
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        return SchemaValidator(core_schema.str_schema(pattern=source, regex_engine="rust-regex")).isinstance_python
    except SchemaError:
        return None
