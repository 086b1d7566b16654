"""The patch of each type that makes a change to an object, and patches that use what only one type has."""

from tests.differential import values

TYPES = ("json", "merge", "strategic")


def _at(obj, path):
    for key in path:
        obj = obj[key] if (key in obj if type(obj) is dict else type(obj) is list and key < len(obj)) else None
    return obj


def _pointer(path):
    return "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path)


def json_patch(before, path, value, random):
    operation = {"op": "remove"} if value is None else {"op": random.choice(["add", "replace"]), "value": value}
    if random.random() < 0.2:
        source = _pointer(path[: random.randint(1, len(path))])
        operation = random.choice(
            [{"op": "move", "from": source}, {"op": "copy", "from": source}, {"op": "test", "value": _at(before, path)}]
        )
    if type(path[-1]) is int and random.random() < 0.5:
        path = (*path[:-1], random.choice(["-", -1, -9, 99, "01", "a"]))
    return [{**operation, "path": _pointer(path)}]


def merge_patch(after, path):
    if not path or type(after) is not dict:
        return after
    return {path[0]: merge_patch(after.get(path[0]), path[1:])}


def strategic_patch(before, after, schema, path, random):
    if not path or type(after) is not dict or type(before) is not dict:
        return after
    key, *rest = path
    schema = values.resolved(schema)
    field = schema.get("properties", {}).get(key) or schema.get("additionalProperties") or {}
    if (
        "merge" in field.get("x-kubernetes-patch-strategy", "")
        and type(before.get(key)) is type(after.get(key)) is list
    ):
        return _list_patch(key, before[key], after[key], field, rest, random)
    patch = {key: strategic_patch(before.get(key), after.get(key), field, rest, random)}
    if random.random() < 0.06:
        directives = [{"$patch": "replace"}, {"$patch": "delete"}, {"$patch": "merge"}, {"$retainKeys": [key]}]
        patch |= random.choice([*directives, {"$retainKeys": [*after]}, {"$retainKeys": []}])
    return patch


def _list_patch(key, before, after, field, path, random):
    merge_key = field.get("x-kubernetes-patch-merge-key")

    def identity(item):
        return {merge_key: item.get(merge_key)} if merge_key and type(item) is dict else item

    if len(path) > 1 and merge_key:
        item = strategic_patch(before[path[0]], after[path[0]], field["items"], path[1:], random)
        patch = {key: [identity(before[path[0]]) | item]}
    elif not (removed := [item for item in before if item not in after]):
        patch = {key: after}
    elif merge_key:
        patch = {key: [identity(item) | {"$patch": "delete"} for item in removed]}
    else:
        patch = {f"$deleteFromPrimitiveList/{key}": removed}
    if random.random() < 0.3:
        patch[f"$setElementOrder/{key}"] = [*map(identity, random.sample(after, len(after)))]
    elif key in patch and random.random() < 0.1:
        patch[key] = [*patch[key], {"$patch": "replace"}]
    return patch


def expressing(type_, before, after, schema, path, value, random):
    if type_ == "json":
        return json_patch(before, path, value, random)
    return merge_patch(after, path) if type_ == "merge" else strategic_patch(before, after, schema, path, random)
