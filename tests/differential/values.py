"""Values to put in a field, drawn by its schema: some plausible, most not."""

from functools import cache

from kubeling._schema import scheme

WORDS = ["a", "web", "other-name", "example.com", "example.com/name", "Word", "1"]
BADLY_FORMED = [
    *("UPPER", "under_score", "with space", " padded ", "-dash", "dash-", "a.b", "a..b", ".", "..", "dot.", "9lives"),
    *("a/b", "a/b/c", "/", "/absolute", "../up", "a/../b", "trailing/", "*", "*.example.com", "a:b", "a=b", "a,b"),
    *("é", "50%", "$(x)", "line\nbreak", "0", "-1", "80", "true", "None", "kubernetes.io/name", "system:name"),
    *("192.0.2.1", "192.0.2.0/24", "192.000.2.1", "2001:db8::1", "127.0.0.1", "0.0.0.0", "https://example.com/a"),
]
RESOURCE_NAMES = [
    *("cpu", "memory", "storage", "ephemeral-storage", "pods", "services", "hugepages-1Gi", "hugepages-x"),
    *("requests.cpu", "limits.memory", "requests.storage", "requests.hugepages-2Mi", "count/pods", "example.com/slot"),
    *("kubernetes.io/slot", "requests.example.com/slot"),
]
LENGTHS = [16, 33, 53, 63, 64, 65, 129, 253, 254, 257, 317, 513, 1025, 4097]
SMALL = [1, 2, 3, 10, 60, 100]
LARGE = [101, 256, 512, 1001, 10001, 65535, 65536, 100001, 1000001, 2**31 - 1]

# By a string's format or a type's name: the plausible values, then the odd ones.
SPECIAL = {
    "Quantity": (["1", "100m", "2Gi", "1.5", "1e3", 3], ["0", "-1", "1.5Gi", "0.0001", "1000000Ei", "1K", "much", ""]),
    "IntOrString": ([1, 80, "25%", "http"], [0, -1, 65536, "0%", "100%", "101%", "-1%", "80", "Not A Name", "a" * 16]),
    "Time": (["2001-02-03T04:05:06Z"], ["2001-02-03T04:05:06.5+02:00", "2001-02-03", "2999-01-01T00:00:00Z"]),
    "MicroTime": (["2001-02-03T04:05:06.000007Z"], ["2001-02-03T04:05:06Z", "2999-01-01T00:00:00.000000Z", ""]),
    "byte": (["dGV4dA=="], ["not base64", "AA==", "dGV4dA"]),
}


@cache
def named(name):
    return {**scheme.schema(name), "title": name.rpartition(".")[2]}


def resolved(schema):
    name = scheme.reference_in(schema)
    return named(name) if name else schema


def special(schema):
    return SPECIAL.get(schema.get("title")) or SPECIAL.get(schema.get("format"))


def plausible(schema, random, depth=2):
    """A value of the right type. A struct gets its required fields and a few others."""
    schema = resolved(schema)
    if pools := special(schema):
        return random.choice(pools[0])
    match schema.get("type"):
        case "string":
            return random.choice(schema.get("enum", WORDS))
        case "integer" | "number":
            return random.choice(SMALL)
        case "boolean":
            return random.random() < 0.7
        case "array":
            return [plausible(schema["items"], random, depth)]
        case "object" if "additionalProperties" in schema:
            return {random.choice(WORDS): plausible(schema["additionalProperties"], random, depth - 1)}
    fields = schema.get("properties", {})
    optional = random.sample(sorted(fields), min(len(fields), random.randint(0, 2))) if depth > 0 else []
    keys = [*schema.get("required", []), *optional]
    return {key: plausible(fields[key], random, depth - 1) for key in keys if key != "managedFields"}


def odd(schema, random):
    """Pairs of a name and a value, for a scalar."""
    if pools := special(schema):
        yield from (("odd", value) for value in random.sample(pools[1], 3))
    elif schema.get("type") == "string":
        yield "empty", ""
        yield "too long", "a" * random.choice(LENGTHS)
        yield from (("badly formed", text) for text in random.sample(BADLY_FORMED, 1 if "enum" in schema else 3))
        if "enum" in schema:
            yield "wrong enum", random.choice(schema["enum"]).swapcase()
            yield "other enum", random.choice(schema["enum"])
    elif schema.get("type") in ("integer", "number"):
        yield "zero", 0
        yield "negative", random.choice([-1, -2, -1000])
        yield "large", random.choice(LARGE)
        yield "huge", random.choice([2**31 - 1, 2**31, 2**32, 2**63 - 1, 2**63])
    elif schema.get("type") == "boolean":
        yield from (("flipped", flag) for flag in (False, True))


def wrong_type(value, random):
    return random.choice(
        [other for other in ("text", 7, 1.5, True, ["text"], {"a": "b"}) if type(other) is not type(value)]
    )
