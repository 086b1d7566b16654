"""Manifests whose pods run on simulated nodes, for tests of hooks, waves and history."""

from tests.toolkit.objects import REVISION_TYPE, thing

SHOP = {"applyset": "shop", "prune": True}
HELM, ARGO, WAVE = "helm.sh/hook", "argocd.argoproj.io/hook", "argocd.argoproj.io/sync-wave"


def template(behaviour, image="app:1", labels=None, **fields):
    metadata = {"labels": labels or {}, "annotations": {"kubeling.dev/behaviour": behaviour} if behaviour else {}}
    return {"metadata": metadata, "spec": {"containers": [{"name": "main", "image": image}], **fields}}


def job(name, behaviour="", image="app:1"):
    spec = {"backoffLimit": 0, "template": template(behaviour, image, restartPolicy="Never")}
    return thing("batch/v1", "Job", name, spec=spec)


def web(image="app:1", behaviour="", name="web"):
    labels = {"app": name}
    spec = {"selector": {"matchLabels": labels}, "template": template(behaviour, image, labels)}
    return thing("apps/v1", "Deployment", name, spec=spec)


def annotated(manifest, annotations):
    metadata = manifest["metadata"]
    return {**manifest, "metadata": {**metadata, "annotations": metadata.get("annotations", {}) | annotations}}


def hook(manifest, events, weight=None, policy=None):
    given = {HELM: events, f"{HELM}-weight": weight, f"{HELM}-delete-policy": policy}
    return annotated(manifest, {key: str(value) for key, value in given.items() if value is not None})


def argo(manifest, phase=None, wave=None, policy=None):
    given = {ARGO: phase, WAVE: wave, f"{ARGO}-delete-policy": policy}
    return annotated(manifest, {key: str(value) for key, value in given.items() if value is not None})


def written(changes):
    """The names of what a run has created or changed, in order."""
    return [change.name for change in changes if change.action in ("created", "configured")]


def image_of(client, name="web"):
    return client.get(f"deploy/{name}")["spec"]["template"]["spec"]["containers"][0]["image"]


def revisions(client, applyset="shop"):
    return [(entry.number, entry.change_cause, entry.status) for entry in client.rollout_history(applyset=applyset)]


def stored(client, **scope):
    """The Secrets that hold revisions."""
    return client.list("secrets", field_selector=f"type={REVISION_TYPE}", **scope)
