"""What the scenarios of exec, attach, port-forward and the proxies share."""

import base64
import json
import re
from urllib.parse import urlencode

from tests.parity.containers.steps import at
from tests.support.streams import BINARY, TEXT, send

V4, V5, PORT_FORWARD = "v4.channel.k8s.io", "v5.channel.k8s.io", "portforward.k8s.io"
# These differ with each request, or with how a body happens to be framed.
_UNSTEADY_HEADERS = re.compile("date|audit-id|x-kubernetes-pf-.*|sec-websocket-accept|cache-control|x-content-type-.*")


def url(c, subresource, name="p", **query):
    return f"{at(c, name, subresource)}?{urlencode(query, doseq=True)}"


def shell(c, script, **streams):
    return url(c, "exec", command=["sh", "-c", script], **streams)


def answer(response):
    """The code, and the body of a refusal: parsed if it is a Status, and its first line if it is text."""
    if response.headers.get("content-type") == "application/json":
        return [response.code, response.json]
    return [response.code, response.body.decode().partition("\n")[0]]


def headers(response):
    return {name: value for name, value in sorted(response.headers.items()) if not _UNSTEADY_HEADERS.fullmatch(name)}


def conversation(socket):
    """The refusal, or else the protocol and all that arrives on each of a WebSocket's channels."""
    with socket:
        if socket.answer.code != 101:
            return answer(socket.answer)
        seen, first = {}, None
        for opcode, data in socket:
            if opcode == TEXT:
                data = bytes([data[0] - ord("0")]) + base64.b64decode(data[1:])
            if opcode in (TEXT, BINARY):
                first = first or [opcode, *data]
                seen[data[0]] = seen.get(data[0], "") + data[1:].decode()
        channels = {str(key): json.loads(text) if text[:1] == "{" else text for key, text in sorted(seen.items())}
        return {"protocol": socket.protocol, "first message": first, **channels}


def read_until(socket, text, channel=1):
    seen = b""
    while text not in seen:
        opcode, data = socket.receive()
        if opcode == BINARY and data[0] == channel:
            seen += data[1:]
    return seen.decode()


def proxied(c, target, method="GET", body=b"", **more):
    """The response to a request for a path under the scenario's namespace, which is sent as it is written."""
    with send(c.server, method, c.path("v1", target), body, **more) as wire:
        head = wire.head()
        return head if method == "HEAD" or head.code in (204, 304) else wire.with_body(head)


def connect_policy(c, resources):
    """Refuses every CONNECT by the user `nosy`, with a message that spells out its options.

    Returns the headers that make a request that user's.
    """
    fields = {"stdin": "string", "stdout": "string", "stderr": "string", "tty": "string", "container": "", "path": ""}
    parts = [f"(has(object.{key}) ? ' {key}=' + {cast}(object.{key}) : '')" for key, cast in fields.items()]
    parts += [
        f"(has(object.{key}) ? ' {key}=' + object.{key}.map(item, string(item)).join(',') : '')"
        for key in ("command", "ports")
    ]
    message = " + ".join(["object.kind + ' ' + request.name + '/' + request.subResource", *parts])
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CONNECT"], "resources": resources}
    check = {"expression": "request.userInfo.username != 'nosy'", "messageExpression": message}
    namespaces = {"matchLabels": {"kubernetes.io/metadata.name": c.ns}}
    specs = {
        "validatingadmissionpolicies": {
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": namespaces},
            "validations": [check],
        },
        "validatingadmissionpolicybindings": {"policyName": c.ns, "validationActions": ["Deny"]},
    }
    for plural, spec in specs.items():
        path = f"/apis/admissionregistration.k8s.io/v1/{plural}"
        c.create(path, {"metadata": {"name": c.ns}, "spec": spec})
        c.later_delete(f"{path}/{c.ns}")
    return {"Impersonate_User": "nosy", "Impersonate_Group": "system:masters"}
