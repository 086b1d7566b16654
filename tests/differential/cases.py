"""Cases: a seed, a route, and a change to one field."""

import itertools
import json
from collections import defaultdict
from random import Random
from typing import Any, NamedTuple

from tests.differential import metadata, patches, queries, values
from tests.differential.seed_objects import APPLIES, Seed

# These fields route a request or guard its write, and have changes of their own in `metadata`.
NEVER_CHANGED = {("apiVersion",), ("kind",), ("metadata", "namespace"), ("metadata", "resourceVersion")}

# The routes that are not a subresource, and their share of the changes.
WHOLE_WRITES = {"create": 1, "update": 0.4, "table": 0.1, "query": 0.2}
WHOLE_WRITES |= dict.fromkeys([*patches.TYPES, *APPLIES], 0.15)
# With no change, these would agree trivially.
_ONLY_WITH_A_CHANGE = ("query", *patches.TYPES, "rival-apply", "forced-apply")
# As a case's value, this stands for JSON's null.
NULL = "$null"


class Case(NamedTuple):
    """One request: a seed with one field changed. An empty path changes nothing, and None removes the field.

    On the route of a patch the value is the patch, and on `query` a verb with its parameters.
    """

    seed: Seed
    route: str
    change: str = "unchanged"
    path: tuple = ()
    value: Any = None

    def __str__(self):
        field = "".join(f"[{step}]" if type(step) is int else f".{step}" for step in self.path).lstrip(".")
        value = "" if self.value is None else f" = {abridged(self.value)}"
        return f"{self.route} {self.seed.kind}/{self.seed.name}: {self.change} {field}{value}".strip()

    @property
    def is_unchanged(self):
        return self.change == "unchanged"

    def applied_to(self, obj):
        if self.route not in WHOLE_WRITES and "status" in self.seed.object:
            obj = {**obj, "status": {**obj.get("status", {}), **self.seed.object["status"]}}
        return with_nulls(changed(obj, self.path, self.value)) if self.path else obj


def with_nulls(value):
    return json.loads(json.dumps(value).replace(f'"{NULL}"', "null"))


def abridged(value, width=110):
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= width else f"{text[: width - 20]}... ({len(text)} long)"


def changed(parent, path, value):
    key, *rest = path
    if type(key) is int:
        items = parent if type(parent) is list else []
        item = changed(items[key] if key < len(items) else None, rest, value) if rest else value
        return [*items[:key], *([] if item is None else [item]), *items[key + 1 :]]
    fields = parent if type(parent) is dict else {}
    item = changed(fields.get(key), rest, value) if rest else value
    return {name: held for name, held in {**fields, key: item}.items() if name != key or held is not None}


def changes(value, schema, path, random):
    """Every change to `value` or to something in it, as a name, a path and a new value."""
    schema = values.resolved(schema)
    if path in NEVER_CHANGED or "managedFields" in path:
        return
    if path:
        yield "missing", path, None
        if random.random() < 0.3:
            yield "null", path, NULL
        # The decoder refuses a wrong type before any kind sees it, so many such cases would inflate the agreement.
        if random.random() < 0.1:
            yield "wrong type", path, values.wrong_type(value, random)
    if type(value) is list:
        yield from _list_changes(value, schema.get("items", {}), path, random)
    elif type(value) is dict:
        yield from _object_changes(value, schema, path, random)
    else:
        drawn = [*values.odd(schema, random), ("other", values.plausible(schema, random))]
        yield from ((name, path, other) for name, other in drawn if other != value)


def _list_changes(items, schema, path, random):
    yield "empty", path, []
    yield "extra item", path, [*items, values.plausible(schema, random)]
    if items:
        yield "duplicate item", path, [*items, random.choice(items)]
        if len(json.dumps(items[0])) < 200 and random.random() < 0.3:
            yield "too many", path, items[:1] * random.choice([9, 17, 33, 65, 129])
    for index, item in enumerate(items):
        yield from changes(item, schema, (*path, index), random)


def _object_changes(obj, schema, path, random):
    fields, element = schema.get("properties", {}), schema.get("additionalProperties")
    if path:
        yield "empty", path, {}
    if element and obj:
        for key in ("", "a" * random.choice(values.LENGTHS), *random.sample(values.BADLY_FORMED, 2)):
            yield "odd key", (*path, key), random.choice(list(obj.values()))
        if values.resolved(element).get("title") == "Quantity":
            for key in random.sample(values.RESOURCE_NAMES, 3):
                yield "other key", (*path, key), values.plausible(element, random)
    for key, item in obj.items():
        yield from changes(item, fields.get(key) or element or {}, (*path, key), random)
    for key, field in fields.items():
        if key not in obj and key != "managedFields" and (*path, key) not in NEVER_CHANGED:
            yield from (("added", (*path, key), addition) for addition in _additions(values.resolved(field), random))


def _additions(schema, random):
    yield values.plausible(schema, random)
    if odd := list(values.odd(schema, random)):
        yield random.choice(odd)[1]
    elif schema.get("type") == "array" and (odd := list(values.odd(values.resolved(schema["items"]), random))):
        yield [random.choice(odd)[1]]
    else:
        yield random.choice([[{}] if schema.get("type") == "array" else {}, values.plausible(schema, random)])


def _leaves(value, path=()):
    if type(value) not in (dict, list):
        yield path, value
        return
    for key, item in value.items() if type(value) is dict else enumerate(value):
        yield from _leaves(item, (*path, key))


def clashes(obj, random):
    """Gives a field the value of another of its name, as when two ports get one number."""
    fields_by_name = defaultdict(list)
    for path, value in _leaves(obj):
        if path not in NEVER_CHANGED:
            fields_by_name[next(key for key in reversed(path) if type(key) is str), type(value)].append((path, value))
    for fields in fields_by_name.values():
        for path, value in fields:
            if others := [other for _, other in fields if other != value]:
                yield "clash", path, random.choice(others)


def route_share(route, path):
    """The fraction of the changes at `path` that are tried on `route`. It is highest where the route can write."""
    if route == "status":
        return {"status": 1, "metadata": 0.02}.get(path[0], 0.01)
    if route not in WHOLE_WRITES:
        return 0.02 if path[0] == "metadata" else 0.15
    share = {"status": 0.05, "metadata": 1 if path[1:] == ("name",) else 0.15}.get(path[0], 1)
    return share * WHOLE_WRITES[route]


def _case(seed, route, start, schema, change, random):
    name, path, value = change
    if route == "query":
        return Case(seed, route, "parameters", (), queries.drawn(seed, random))
    if route not in patches.TYPES:
        return Case(seed, route, name, path, value)
    patch = patches.expressing(route, start, changed(start, path, value), schema, path, value, random)
    return Case(seed, route, name, (), with_nulls(patch))


def cases_of(seed, number):
    """The seed unchanged on its routes, then its changes in an order that depends only on it and `number`."""
    random, schema = Random(f"{number} {seed}"), seed.schema
    start = {**seed.object, "status": seed.object.get("status", {})} if "status" in seed.routes else seed.object
    cases = (
        _case(seed, route, start, schema, change, random)
        for change in [*changes(start, schema, (), random), *clashes(start, random), *metadata.changes(seed, random)]
        for route in seed.routes
        if random.random() < (0.2 if change[0] == "metadata" else route_share(route, change[1]))
    )
    drawn = {(case.route, case.path, json.dumps(case.value)): case for case in cases}
    unchanged = (Case(seed, route) for route in seed.routes if route not in _ONLY_WITH_A_CHANGE)
    return [*unchanged, *random.sample(list(drawn.values()), len(drawn))]


def draw(seeds, number, count):
    """About `count` cases by seed, shared evenly among the seeds until one has no more."""
    rounds = itertools.zip_longest(*(cases_of(seed, number) for seed in seeds))
    drawn = {seed: [] for seed in seeds}
    for case in itertools.islice(filter(None, itertools.chain.from_iterable(rounds)), max(count, len(seeds))):
        drawn[case.seed].append(case)
    return drawn
