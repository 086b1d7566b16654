"""A server's answer without what differs from run to run, and how two answers differ."""

import contextlib
import hashlib
import json
import re
from datetime import UTC, datetime, timedelta

from tests.differential.cases import abridged

# The status code that stands for a dropped connection.
DROPPED = 599
UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
TIME = re.compile(r"20\d\d-[01]\d-[0-3]\dT\d\d:\d\d:\d\d(?:\.\d+)?Z")
TOKEN_VOLUME = re.compile(r"kube-api-access-\w{5}")
ALLOCATED = re.compile(r"spec\.(clusterIP|clusterIPs\[\d+]|healthCheckNodePort|ports\[\d+]\.nodePort)")
QUOTED_STRUCTURE = re.compile(r"(?:Invalid|Unsupported|Duplicate) value: (?={|\[{|\[]|null)")
# The result of a patch, in an error about it.
QUOTED_OBJECT = re.compile(r'(?<=^patch: Invalid value: )"(?:[^"\\]|\\.)*"')
# Seconds since the request, or the time since a date in a seed.
AGE = re.compile(r"\b(\d\d?s|\d+y(\d+d)?|\d{3}d)\b")
# An API server writes this status by itself, some time after the seed is stored.
STATUS_COMES_LATER = {"FlowSchema"}
OWN_LOOPS = {"kube-apiserver", "api-priority-and-fairness-config-consumer-v1"}
ENTRY_KEYS = ("manager", "operation", "apiVersion", "subresource")


def flattened(value, at=""):
    """Every scalar and empty container, by its path."""
    if not value or type(value) not in (dict, list):
        return {at: value}
    if type(value) is list:
        children = {f"{at}[{index}]": item for index, item in enumerate(value)}
    else:
        children = {f"{at}.{key}" if at else key: item for key, item in value.items()}
    return {path: leaf for child, item in children.items() for path, leaf in flattened(item, child).items()}


def _without_random_values(text, case, given):
    def unless_old(found):
        is_recent = abs(datetime.fromisoformat(found[0]) - datetime.now(UTC)) < timedelta(hours=1)
        return "$TIME" if is_recent else found[0]

    text = UID.sub(lambda found: found[0] if found[0] in given else "$UID", text)
    text = TOKEN_VOLUME.sub("kube-api-access-$RANDOM", TIME.sub(unless_old, text))
    metadata = case.applied_to(case.seed.object).get("metadata")
    if type(metadata) is dict and not metadata.get("name") and type(prefix := metadata.get("generateName")) is str:
        text = re.sub(f"(?<={re.escape(prefix[:58])})[b-df-hj-np-tv-z24-9]{{5}}\\b", "$RANDOM", text)
    return text


def _masked_if_random(value, case, given):
    """A dry run makes up the same addresses and ports every time. Only a stored seed has random ones."""
    is_random = (
        case.route not in ("create", "first-apply")
        and value != "None"
        and not re.search(rf"\b{re.escape(str(value))}\b", given)
    )
    return "$ALLOCATED" if is_random else value


def _cells(table):
    names = [column["name"] for column in table["columnDefinitions"]]
    cells = zip(names, table["rows"][0]["cells"], strict=False)
    return {name: AGE.sub("$AGE", cell) if type(cell) is str else cell for name, cell in cells}


def _owners(entries):
    """Who owns each field, but for the API server's own loops."""
    return sorted(
        "{} {} {} {}: {}".format(*(entry.get(key, "") for key in ENTRY_KEYS), path)
        for entry in entries
        if entry.get("manager") not in OWN_LOOPS
        for path in flattened(entry.get("fieldsV1"))
    )


def digest(owners):
    """A recording keeps this in place of the owners, which are longer than the rest of it."""
    return owners if type(owners) is str else hashlib.sha256(json.dumps(owners).encode()).hexdigest()[:8]


def answer_of(case, code, text, warnings):
    """A reply in comparable form. All of it must agree but `words` (messages), which is counted apart."""
    given = json.dumps([case.seed.object, case.value])
    body = json.loads(_without_random_values(text, case, given)) if text.startswith("{") else {"message": text}
    words = sorted(f"warning: {warning.removeprefix('299 - ')}" for warning in warnings)
    if code >= 300:
        causes = body.get("details", {}).get("causes", [])
        messages = {f"{cause.get('field', '')}: {cause.get('message')}" for cause in causes} or {
            body.get("message", "")
        }
        fields = {f"{cause.get('field', '')} {cause.get('reason', '').removeprefix('FieldValue')}" for cause in causes}
        return {"code": code, "causes": sorted(fields), "words": sorted(messages) + words}
    if body.get("kind") == "Table":
        return {"code": code, "object": _cells(body), "words": words}
    if "items" in body:
        names = [item["metadata"]["name"] for item in body["items"] or ()]
        return {"code": code, "object": {"kind": body["kind"], "has the seed": case.seed.name in names}, "words": words}
    owners = _owners(body.get("metadata", {}).pop("managedFields", ()))
    body.get("metadata", {}).pop("resourceVersion", None)
    if case.route not in ("create", "status") and case.seed.kind in STATUS_COMES_LATER:
        body.pop("status", None)
    if case.seed.kind in STATUS_COMES_LATER:
        owners = [owner for owner in owners if "f:status" not in owner]
    fields = flattened(body)
    for path, value in fields.items():
        if ALLOCATED.fullmatch(path):
            fields[path] = _masked_if_random(value, case, given)
    return {"code": code, "object": fields, "owners": owners, "words": words}


def _only_on_one_side(theirs, ours):
    return [
        *(f"only Kubernetes: {line}" for line in theirs if line not in ours),
        *(f"only Kubeling: {line}" for line in ours if line not in theirs),
    ]


def difference(theirs, ours):
    """Lines that say how the verdicts, the causes or the objects differ."""
    if theirs["code"] != ours["code"]:
        causes = _only_on_one_side(theirs.get("causes", []), ours.get("causes", []))
        return [f"Kubernetes {theirs['code']}, Kubeling {ours['code']}", *causes]
    if "causes" in theirs:
        return _only_on_one_side(theirs["causes"], ours["causes"])
    sides = theirs["object"], ours["object"]
    return [
        "{}: Kubernetes {}, Kubeling {}".format(
            path, *(abridged(s[path], 60) if path in s else "absent" for s in sides)
        )
        for path in sorted(sides[0].keys() | sides[1].keys())
        if repr(sides[0].get(path, ...)) != repr(sides[1].get(path, ...))
    ] or _difference_in_owners(theirs.get("owners"), ours.get("owners"))


def _difference_in_owners(theirs, ours):
    """Lists and tables have no owners, and neither have the recordings of validation."""
    if theirs is None or digest(theirs) == digest(ours):
        return []
    return ["managedFields differ"] if type(theirs) is str else _only_on_one_side(theirs, ours)


def _without_structures(message):
    """Kubernetes quotes a structure, or a change to one, as its Go code holds it. Kubeling quotes what was sent."""
    message = QUOTED_OBJECT.sub('"{...}"', message)
    message = message.partition("\n@@ ")[0]
    if found := QUOTED_STRUCTURE.search(message):
        with contextlib.suppress(ValueError):
            _, end = json.JSONDecoder().raw_decode(message, found.end())
            return f"{message[: found.end()]}{{...}}{message[end:]}"
    return message


def difference_in_words(theirs, ours):
    return _only_on_one_side(*([*map(_without_structures, side["words"])] for side in (theirs, ours)))
