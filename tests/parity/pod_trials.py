"""Small pods and templates for scenarios to vary, and what a server makes of a dry run."""

import re

LABELS = {"app": "web"}
# Kubernetes prints a whole template from its own types, as it does the diff that follows a line break.
WHOLE_TEMPLATE = re.compile(r"(?<=^Invalid value: ).*(?=: field is immutable)")


def container(name="app", **fields):
    return {"name": name, "image": "app:1", **fields}


def pod_spec(app=None, **fields):
    quiet = {"schedulerName": "manual", "automountServiceAccountToken": False}
    return {**quiet, "containers": [container(**(app or {}))], **fields}


def template(app=None, **fields):
    return {"metadata": {"labels": LABELS}, "spec": pod_spec(app, **fields)}


def _cause(cause):
    field, message = cause.get("field", ""), cause["message"].partition("\n")[0]
    return f"{field}: {WHOLE_TEMPLATE.sub('...', message) if field == 'spec.template' else message}"


def verdict(reply):
    """The code, then the warnings or the causes."""
    if reply.code < 400:
        return [reply.code, *sorted(reply.warnings)]
    causes = {_cause(cause) for cause in reply.body.get("details", {}).get("causes", [])}
    return [reply.code, *sorted(causes or [reply.body["message"]])]


def try_create(c, path, name="web", annotations=None, **fields):
    metadata = {"name": name, "labels": LABELS, "annotations": annotations}
    return c.post(path, {"metadata": metadata, **fields}, dryRun="All")


def see_patches(c, subject, path, patches, kind="merge"):
    for label, patch in patches.items():
        c.see(f"{subject}: {label}", verdict(c.patch(path, patch, kind, dryRun="All")))
