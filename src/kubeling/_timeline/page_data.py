"""Turns recordings into the JSON that the page's script draws. Nothing in it is left for the script to mask."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import UNSET

from kubeling._apimachinery.objects import Obj, is_terminating, version_of
from kubeling._storage.backend import Key
from kubeling._timeline.fields import ChangedField, changed_fields, without_bookkeeping
from kubeling._timeline.lanes import Lane, lanes_of
from kubeling._timeline.recording import Author, CommittedWrite, FailedWrite, Mark, Recording, TimelineEntry
from kubeling._toolkit.changes import masked
from kubeling._toolkit.secret_copies import CopyMasker


def page_data(runs: Mapping[str, Recording], title: str, notes: Sequence[str], highlight: Collection[Key]) -> Obj:
    recordings = list(runs.values())
    masker = CopyMasker(obj for recording in recordings for obj in _objects_in(recording))
    lanes = lanes_of(recordings)
    authors: dict[Author, int] = {}
    entries = []
    for run, recording in enumerate(recordings):
        rows = {lane.keys[run]: row for row, (lane, _) in enumerate(lanes) if run in lane.keys}
        entries.append([_entry(entry, rows, authors, masker) for entry in recording.entries])
    if len(entries) == 2:
        _note_unmatched(entries[0], entries[1], [lane for lane, _ in lanes], list(authors))
        _note_unmatched(entries[1], entries[0], [lane for lane, _ in lanes], list(authors))
    return {
        "title": masker.text(title),
        "notes": [masker.text(note) for note in notes],
        "authors": [{"name": author.name, "user": author.user, "isBuiltin": author.is_builtin} for author in authors],
        "lanes": [_lane(lane, depth, len(runs), highlight, masker) for lane, depth in lanes],
        "runs": [
            {"name": name, "dropped": recording.dropped, "entries": shown}
            for (name, recording), shown in zip(runs.items(), entries, strict=True)
        ],
    }


def _objects_in(recording: Recording) -> Iterator[Obj]:
    yield from recording.earlier_secrets
    for entry in recording.entries:
        if isinstance(entry, CommittedWrite):
            yield from filter(None, (entry.before, entry.after))


def _entry(entry: TimelineEntry, rows: Mapping[Key, int], authors: dict[Author, int], masker: CopyMasker) -> Obj:
    shown: Obj = {
        "elapsed": round(entry.at.elapsed, 6),
        "time": round(entry.at.cluster_time.timestamp() * 1000),
        "lane": rows.get(entry.key) if entry.key else None,
    }
    if isinstance(entry, Mark):
        return shown | {"mark": entry.kind, "text": masker.text(entry.text)}
    shown["author"] = authors.setdefault(entry.author, len(authors))
    shown["request"] = f"{entry.verb} {entry.subresource}".strip()
    if isinstance(entry, FailedWrite):
        return shown | {"action": "failed", "code": entry.code}
    shown["action"] = "created" if not entry.before else "updated" if entry.after else "deleted"
    if entry.after:
        shown |= {"version": version_of(entry.after), "isTerminating": is_terminating(entry.after)}
    return shown | {"changes": _changes(entry.before, entry.after, masker)}


def _changes(before: Obj | None, after: Obj | None, masker: CopyMasker) -> str:
    """JSON, which the script parses only when it is shown."""
    old, new = (without_bookkeeping(obj) if obj else UNSET for obj in masked(before, after))
    changes = [
        ChangedField(masker.text(change.path), masker.value(change.before), masker.value(change.after))
        for change in changed_fields(old, new)
    ]
    return msgspec.json.encode(changes).decode()


def _lane(lane: Lane, depth: int, runs: int, highlight: Collection[Key], masker: CopyMasker) -> Obj:
    fates = [lane.fate(run) for run in range(runs)]
    is_highlighted = any(key in highlight for key in lane.keys.values())
    first, last = lane.ends.get(0), lane.ends.get(runs - 1)
    return {
        "kind": lane.kind,
        "namespace": lane.namespace,
        "name": lane.name,
        "names": [lane.keys[run].name if run in lane.keys else None for run in range(runs)],
        "depth": depth,
        "isBackground": lane.is_background and not is_highlighted,
        "isHighlighted": is_highlighted,
        "fates": fates,
        # With two runs, how their last states differ. With one, the last state.
        "end": _changes(first if runs == 2 else None, last, masker),
    }


def _note_unmatched(own: list[Obj], other: list[Obj], lanes: Sequence[Lane], authors: Sequence[Author]) -> None:
    """Flags the entries that the other run lacks, but for built-in controllers' updates, which vary between runs."""

    def signature(entry: Mapping[str, Any]) -> Hashable:
        if "mark" in entry:
            return (entry["mark"], entry["text"]) if entry["mark"] == "fault" else None
        if lanes[entry["lane"]].is_background or (authors[entry["author"]].is_builtin and entry["action"] == "updated"):
            return None
        return entry["lane"], entry["action"], entry["request"], entry.get("code")

    available = Counter(map(signature, other))
    for entry in own:
        if wanted := signature(entry):
            available[wanted] -= 1
            if available[wanted] < 0:
                entry["isUnmatched"] = True
