"""CEL in a custom kind's rules: what compiles, what it gives and what it costs."""

import re
from pathlib import Path

from tests.parity.scenarios.crds import (
    DEFINITIONS,
    INTEGER,
    STRING,
    define,
    definition,
    record_of,
    refusal,
    version,
    widget,
)
from tests.parity.scenarios.custom_objects import ruled
from tests.parity.scenarios.definitions import attempt, list_of

EXPRESSIONS = Path(__file__).with_suffix(".txt").read_text().splitlines()
TEXT = {**STRING, "maxLength": 40}
# Each field's schema and value.
FIELDS = {
    "s": (TEXT, "hello world"),
    "u": (STRING, "x"),
    "e": ({**STRING, "enum": ["ab", "a" * 26]}, "ab"),
    "n": (INTEGER, 3),
    "d": ({"type": "number"}, 2),
    "b": ({"type": "boolean"}, True),
    "i": ({"x-kubernetes-int-or-string": True}, "50%"),
    "t": ({**STRING, "format": "date-time"}, "2001-02-03T04:05:06Z"),
    "du": ({**STRING, "format": "duration"}, "90s"),
    "by": ({**TEXT, "format": "byte"}, "dGV4dA=="),
    "l": ({"type": "array", "maxItems": 7, "items": TEXT}, ["b", "a"]),
    "ns": ({"type": "array", "maxItems": 9, "items": INTEGER}, [3, 1, 2]),
    "set": ({**list_of(INTEGER, "set"), "maxItems": 6}, [1, 2]),
    "m": ({"type": "object", "maxProperties": 5, "additionalProperties": TEXT}, {"k": "v"}),
    "o": (record_of(**dict.fromkeys(["a", "x-y", "namespace", "z"], TEXT)), {"a": "x", "x-y": "q", "namespace": "w"}),
    "os": ({"type": "array", "maxItems": 4, "items": record_of(a=TEXT)}, [{"a": "p"}, {}]),
}
RECORD = record_of(**{name: schema for name, (schema, _) in FIELDS.items()})


def by_rule(reply):
    """Each rule's error, by its index."""
    causes = reply.body.get("details", {}).get("causes", [])
    places = (re.search(r"validations\[(\d+)]", cause["field"]) for cause in causes)
    return {int(place[1]): cause["message"] for place, cause in zip(places, causes, strict=True) if place}


def scenario_values(c):
    """Each rule fails, and its message shows the value, unless working that out is an error."""
    rules = [
        {
            "rule": f"[{expression}].size() == 0",
            "message": f"#{index}",
            "messageExpression": f"'#{index} %s'.format([dyn({expression})])",
        }
        for index, expression in enumerate(EXPRESSIONS)
    ]
    # The default is what makes the rules run, without the limit on what they might cost.
    spec = {**ruled(RECORD, *rules), "default": {name: value for name, (_, value) in FIELDS.items()}}
    for cause in c.post(DEFINITIONS, definition(c, version(spec)), dryRun="All").body["details"]["causes"]:
        number = re.search(r"#(\d+)", cause["message"])
        c.see(
            EXPRESSIONS[int(number[1])],
            cause["message"].removeprefix('Invalid value: "object": ').replace(number[0], ""),
        )


def scenario_estimates(c):
    """With ten million values to check, the factor by which a rule is too costly is its cost."""
    rules = [f"[{expression}].size() == 0" for expression in EXPRESSIONS]
    costs = {}
    for count in (10**7, 10**6, 10**5):
        spec = {"type": "array", "maxItems": count, "items": ruled(RECORD, *rules)}
        reply = c.post(DEFINITIONS, definition(c, version(spec)), dryRun="All")
        for cause in reply.body["details"]["causes"]:
            if match := re.search(r"\[(\d+)]\.rule .*factor of ([\d.]+)x", f"{cause['field']} {cause['message']}"):
                costs.setdefault(int(match[1]), round(float(match[2]) * 10**7 / count))
    for index, expression in enumerate(EXPRESSIONS):
        c.see(expression, costs.get(index, "more"))


def scenario_compile_errors(c):
    sources = [
        *(
            "self.n",
            "self.i",
            "self.x == 1",
            "self.n == 'a'",
            "self.n ==",
            "self.n == 1)",
            "(true",
            "self.",
            "self.s.foo()",
        ),
        *("other == 1", "self.n && true", "self.l.all(1, true)", "self.n.all(x, true)", "has(self)", "[1, 'a'] == []"),
        *(
            "self.s.matches('(')",
            "self.s.find('(') == ''",
            "int('x') == 1",
            "duration('x') == self.du",
            "namespace == 1",
        ),
        *("'%d'.format([self.s]) == ''", "'%s'.format([1, 2]) == ''", "self.ns.sort() == []", "cel.bind(a, true, a)"),
        *("authorizer.path('/').check('get').allowed()", "self.n == 99999999999999999999", "self.n > 1 ? true"),
    ]
    errors = by_rule(c.post(DEFINITIONS, definition(c, version(ruled(RECORD, *sources))), dryRun="All"))
    for index, source in enumerate(sources):
        c.see(source, errors.get(index, "").partition('"OptionalOldSelf":null}: ')[2])


def scenario_bad_rules(c):
    texts = {"type": "array", "items": STRING}
    for label, spec in {
        "blank": ruled(INTEGER, " ", {"rule": "true", "message": " "}, {"rule": "true", "messageExpression": " "}),
        "lines": ruled(INTEGER, "true\n&& true", {"rule": "true", "message": "a\nb"}),
        "reason and path": ruled(RECORD, {"rule": "true", "reason": "Because", "fieldPath": ".l[0]"}),
        "message": ruled(
            INTEGER, *({"rule": "self > 0", "messageExpression": expression} for expression in ("self", "other"))
        ),
        "optional": ruled(INTEGER, {"rule": "true", "optionalOldSelf": False}),
        "no predecessor": {"type": "array", "items": record_of(a=ruled(INTEGER, "self == oldSelf"))},
        "no type": ruled({"x-kubernetes-preserve-unknown-fields": True}, "true"),
        "in a choice": {**INTEGER, "not": ruled({}, "true")},
        "unbounded": ruled(texts, "self.all(a, a.contains('a'))"),
        "bounded": ruled({**texts, "maxItems": 10}, "self.all(a, a.contains('a'))"),
        "costly message": ruled(INTEGER, {"rule": "true", "messageExpression": "'a' + string(self)"}),
        "many times": {"type": "array", "items": ruled(TEXT, "self.contains('abc')")},
    }.items():
        c.see(label, attempt(c, version(spec)))


def scenario_cost_limits(c):
    """A search costs the product of two lengths. Its estimate is short of that where text is split first."""
    text = {**STRING, "maxLength": 20000}
    search = ruled(record_of(a=text, b=text), "!self.a.split(',')[0].contains(self.b.split(',')[0])")
    widgets = define(c, version({"type": "array", "maxItems": 20, "items": search}))
    for label, length, count in (("cheap", 9000, 12), ("one call", 10000, 2), ("all calls", 9000, 13)):
        spec = [{"a": "a" * length, "b": "b" * length}] * count
        c.see(label, refusal(c.post(widgets, widget(c, spec), dryRun="All")))
