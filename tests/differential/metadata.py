"""Changes to the fields that route a request, guard its write or belong to the server."""

from tests.differential.queries import VERSIONS

TIME, UID = "2001-02-03T04:05:06Z", "0b6f4d1e-0000-4000-8000-000000000009"
FIELD_SETS = [
    {"f:metadata": {"f:labels": {".": {}, "f:app": {}}}},
    {"f:metadata": {"f:finalizers": {'v:"example.com/hold"': {}}}, "f:unknown": {}},
    *({}, {"a": {}}, {"k:a": {}}, {"x:a": {}}, {"f:a": 1}, {"i:0": {}}, {".": {}}, [], "a"),
]
ENTRY = {
    "manager": ["", "parity", "a" * 129, "line\nbreak"],
    "operation": ["Apply", "", "update"],
    "apiVersion": ["", "v1", "other/v9"],
    "time": [TIME, "a"],
    "fieldsType": ["", "FieldsV2"],
    "fieldsV1": FIELD_SETS,
    "subresource": ["status", "a" * 257],
}
POOLS = {
    ("apiVersion",): [None, "", "v9", "other/v1", "a/b/c", 1],
    ("kind",): [None, "", "Other", "Status", 1],
    ("metadata",): [None, {}, [], "a"],
    ("metadata", "namespace"): [None, "", "other", "Not A Name", 1],
    ("metadata", "resourceVersion"): [None, *VERSIONS, "1", 1],
    ("metadata", "uid"): [None, "", "a", UID],
    ("metadata", "generation"): [0, 7, -1, 2**63],
    ("metadata", "selfLink"): ["/a"],
    ("metadata", "creationTimestamp"): [None, TIME, "", "a"],
    ("metadata", "deletionTimestamp"): [TIME, ""],
    ("metadata", "deletionGracePeriodSeconds"): [0, 30, -1],
    ("metadata", "labels"): [{}, {"a": None}, {"a": 1}, {"": ""}, []],
    ("metadata", "annotations"): [
        {},
        {"a": None},
        {"A/b": "c"},
        {"kubectl.kubernetes.io/last-applied-configuration": "a"},
    ],
    ("metadata", "finalizers"): [[], [None], ["orphan"], ["a"], ["a.b/c", "a.b/c"], ["orphan", "foregroundDeletion"]],
    ("metadata", "ownerReferences"): [
        [],
        [{}],
        [None],
        [{"apiVersion": "v1", "kind": "A", "name": "a", "uid": UID}] * 2,
    ],
    ("metadata", "managedFields"): [[], [{}], [{}, {}], [None]],
    ("metadata", "unknown"): ["a"],
    ("unknown",): ["a", {}],
}


def changes(seed, random):
    for path, pool in POOLS.items():
        yield "metadata", path, random.choice(pool)
    entry = {"manager": "other", "operation": "Update", "apiVersion": seed.api_version, "fieldsType": "FieldsV1"}
    for key in random.sample(sorted(ENTRY), 3):
        changed = {**entry, "fieldsV1": FIELD_SETS[0], key: random.choice(ENTRY[key])}
        yield "metadata", ("metadata", "managedFields"), [changed]
