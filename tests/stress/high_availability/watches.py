"""Whether each watch was ordered, with no gap and no repeat."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Event(NamedTuple):
    """One change to an object, as a writer or a watcher saw it."""

    version: int
    name: str
    # None for a deletion.
    value: str | None


@dataclass
class Stream:
    """A list, and what followed it over however many connections, until a 410 or the end of the run."""

    version: int
    listed: dict[str, str]
    events: list[tuple[str, Event]] = field(default_factory=list)

    @property
    def end(self):
        return self.events[-1][1].version if self.events else self.version


def watch_faults(streams, acknowledged):
    """Compares each stream with all the changes that were acknowledged to a writer or shown to any watcher."""
    happened = {*acknowledged, *(event for stream in streams for _, event in stream.events)}
    if len({event.version for event in happened}) < len(happened):
        yield "two different changes have one version"
    for stream in streams:
        state, latest, end = dict(stream.listed), stream.version, stream.end
        for type_, event in stream.events:
            if event.version <= latest:
                yield f"{event} came after version {latest}"
            if (type_ == "ADDED") == bool(state.get(event.name)):
                yield f"{type_} {event} does not follow from {state.get(event.name)}"
            state[event.name], latest = event.value, event.version
        due = {event for event in happened if stream.version < event.version <= end}
        for event in sorted(due - {event for _, event in stream.events}):
            yield f"a watch from {stream.version} missed {event}"
