"""Reads the files that `--script` names: what containers do, what exec answers, and what stands in for ports."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from difflib import get_close_matches
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import printable, quote, show
from kubeling._cri.simulated.behaviour import SETTINGS, Behaviour, read_count, read_delay, read_lines
from kubeling._cri.simulated.choice import Choice
from kubeling._cri.simulated.process import Process
from kubeling._cri.simulated.scripts import Script, ScriptOrigin
from kubeling._toolkit.manifests.text import documents_in
from kubeling._util.log import log

_MAX_BYTES = 2**22
_NUMBER = re.compile(r"-?[0-9.]+")
_CHOICES = tuple(Choice.__annotations__)
_ANSWER = ("stdout", "stderr", "exit-code")
_PORTS = ("port", "local-port")


class ScriptFileError(KubelingError):
    """A script file cannot be read or used. The message names the file, the entry and the cause."""


def read_script_file(path: Path) -> list[Script]:
    scripts: list[Script] = []
    documents = [document for document in documents_in(_content(path), str(path)) if document.value is not None]
    for document in documents:
        place = f"{path}:{document.line}" if len(documents) > 1 else str(path)
        for repeat in document.repeated_keys:
            if not repeat.is_merged:
                remedy = "join the two lists" if repeat.mapping is document.value else 'start each entry with "- "'
                raise ScriptFileError(f"{path}:{repeat.line}: the key {quote(repeat.key)} is repeated: {remedy}")
        scripts += _scripts(document.value, place)
    if not scripts:
        raise ScriptFileError(f"{path}: it has no entry under `containers`, `exec` or `ports`")
    for script, later in _overruled(scripts):
        advice = "the last entry that matches wins, so put general ones first"
        log.warning("%s", printable(f"{script.origin.name} is overruled by {later.origin.name}: {advice}"))
    return scripts


def _overruled(scripts: list[Script]) -> Iterator[tuple[Script, Script]]:
    """Each entry that is followed by one with only some of its conditions, as a fallback at the end would be."""
    later: dict[tuple[object, ...], Script] = {}
    for script in reversed(scripts):
        section: tuple[object, ...] = (script.is_for_exec, *script.ports)
        conditions = sorted(script.choice.items())
        # Only these two keys reach init containers and sidecars, for which the entry would still hold.
        if script.behaviour and script.choice.keys() & {"image", "container"}:
            section = (*section, "any type")
        if script.command != "*":
            conditions.append(("command", script.command))
        subsets = (subset for size in range(len(conditions) + 1) for subset in combinations(conditions, size))
        if winner := next(filter(None, (later.get((section, subset)) for subset in subsets)), None):
            yield script, winner
        later[section, tuple(conditions)] = script


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ScriptFileError(f"{path}: {error.strerror}") from None
    if len(content) > _MAX_BYTES:
        raise ScriptFileError(f"{path}: a script file may have at most {_MAX_BYTES // 2**20} MiB")
    return content


def _scripts(document: object, place: str) -> Iterator[Script]:
    readers = {"containers": _container_script, "exec": _exec_script, "ports": _port_script}
    if not isinstance(document, dict) or "apiVersion" in document:
        found = "a manifest" if isinstance(document, dict) else _kind_of(document)
        raise ScriptFileError(f"{place}: expected a list under `containers`, `exec` or `ports`, but found {found}")
    if problem := _unknown_key(document, readers):
        raise ScriptFileError(f"{place}: {problem}")
    for section, entries in document.items():
        if not isinstance(entries, list | None):
            raise ScriptFileError(f'{place}: {section} must be a list: start each entry with "- "')
        for index, entry in enumerate(entries or ()):
            name = f"{place}: {section}[{index}]"
            if not isinstance(entry, dict):
                raise ScriptFileError(f"{name}: expected keys, as in `image: web`, but found {_kind_of(entry)}")
            name += "".join([f" ({key}: {entry[key]})" for key in _CHOICES if isinstance(entry.get(key), str)][:1])
            try:
                yield replace(readers[section](entry), origin=ScriptOrigin(place, None, name))
            except (TypeError, ValueError) as error:
                raise ScriptFileError(f"{name}: {error}") from None


def _container_script(entry: Obj) -> Script:
    if problem := _unknown_key(entry, (*_CHOICES, *SETTINGS)):
        raise ValueError(problem)
    # A stray dash would otherwise give the settings that follow it to every container.
    if not entry.keys() & SETTINGS.keys():
        raise ValueError("it chooses containers, but does not say what they do, as `exit-code: 1` would")
    fields = {key: key.replace("-", "_") for key in SETTINGS}
    values: dict[str, Any] = {fields[key]: _setting(entry, key, SETTINGS[key]) for key in entry if key in SETTINGS}
    try:
        behaviour = Behaviour(**values)
    except ValueError as error:
        message = str(error)
        for key, field in fields.items():
            message = message.replace(field, key)
        raise ValueError(message) from None
    return Script.of(behaviour, **_choice(entry))


def _exec_script(entry: Obj) -> Script:
    if problem := _unknown_key(entry, (*_CHOICES, "command", *_ANSWER)):
        raise ValueError(problem)
    if not entry.keys() & {*_ANSWER}:
        raise ValueError(f"it has no answer: give it one of {', '.join(_ANSWER)}")
    code = cast(int, _setting(entry, "exit-code", read_count)) if "exit-code" in entry else 0
    if code > 255:
        raise ValueError(f"exit-code must be from 0 to 255, not {code}")
    stdout, stderr = (_text(key, entry.get(key, "")) for key in ("stdout", "stderr"))
    command = entry.get("command", "*")
    if command in ("", []):
        raise ValueError("command is empty: leave it out to answer every command")
    patterns = (
        tuple(map(partial(_text, "command"), command))
        if isinstance(command, list)
        else _text("command", command).strip()
    )
    script = Script.of(partial(_answer, stdout, stderr, code), **_choice(entry))
    return replace(script, is_for_exec=True, command=patterns)


def _port_script(entry: Obj) -> Script:
    if problem := _unknown_key(entry, (*_CHOICES, *_PORTS)):
        raise ValueError(problem)
    port, local_port = (cast(int, _setting(entry, key, _read_port)) for key in _PORTS)
    return replace(Script.of(**_choice(entry)), ports={port: local_port})


def _read_port(text: str) -> int:
    if not 0 < (port := read_count(text)) < 2**16:
        raise ValueError(f"not a port from 1 to 65535: {port}")
    return port


def _answer(stdout: str, stderr: str, code: int, process: Process) -> int:
    process.stdout.write(stdout)
    process.stdout.flush()
    process.stderr.write(stderr)
    return code


def _choice(entry: Obj) -> Choice:
    return cast(Choice, {key: _text(key, entry[key]).strip() for key in _CHOICES if key in entry})


def _setting(entry: Obj, key: str, read: Callable[[str], object]) -> object:
    """Reads a value as the annotation's would be. YAML has escapes of its own, and a number is seconds."""
    value = entry.get(key)
    if read is read_lines:
        return _text(key, value)
    if not isinstance(value, str | int | float) or value == "":
        raise ValueError(f"{key} must be a single value, not {_kind_of(value)}")
    text = value.strip() if isinstance(value, str) else show(value)
    try:
        return read(f"{text}s" if read is read_delay and _NUMBER.fullmatch(text) else text)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def _text(key: str, value: object) -> str:
    """A number or a boolean is refused, since YAML has lost its spelling: `1.10` is 1.1, and `no` is false."""
    if isinstance(value, str):
        return value
    if value is None:
        raise ValueError(f"{key} has no value")
    if key == "selector" and isinstance(value, dict):
        raise ValueError('selector must be text, such as "app=web,tier!=db"')
    raise ValueError(f"{key} must be text, not {_kind_of(value)}: put it in quotes")


def _unknown_key(mapping: Obj, known: Collection[str]) -> str:
    for key in mapping:
        if key not in known:
            close = get_close_matches(key.lower(), known, n=1)
            advice = f"did you mean {quote(close[0])}?" if close else f"choose from {', '.join(known)}"
            return f"unknown key {quote(key)}: {advice}"
    return ""


def _kind_of(value: object) -> str:
    kinds: dict[type, str] = {dict: "a mapping", list: "a list", str: "text", bool: "true or false"}
    return "nothing" if value in (None, "") else kinds.get(type(value), "a number")
