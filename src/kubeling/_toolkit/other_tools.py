"""What other deployment tools write on objects: marks that keep them, and signs of management."""

from __future__ import annotations

from collections.abc import Iterator, Set
from enum import Enum, auto
from typing import NamedTuple

from kubeling._apimachinery.objects import Obj, annotations_of, controller_of, labels_of, name_of
from kubeling._toolkit.apply.applyset import PRUNE
from kubeling._toolkit.hooks import words_in
from kubeling._toolkit.managed_fields import entries_with, is_apply

HELM_RELEASE = "meta.helm.sh/release-name"
HELM_RELEASE_NAMESPACE = "meta.helm.sh/release-namespace"
REPLACE = "kubeling.dev/replace"

_ARGO_OPTIONS = "argocd.argoproj.io/sync-options"
_ARGO_TRACKING = "argocd.argoproj.io/tracking-id"
# Kubernetes' controllers copy labels and annotations to these, from an owner or its template.
_CONTROLLER_MADE = ("Pod", "ReplicaSet", "ControllerRevision", "Job", "EndpointSlice")


class Removal(Enum):
    """Why an object would be deleted. Argo CD has a different mark for each."""

    PRUNE = auto()
    CONFIRMED_PRUNE = auto()
    UNINSTALL = auto()


class _KeepMark(NamedTuple):
    """An annotation that keeps an object from being deleted. An empty `value` stands for any."""

    key: str
    value: str
    may_be_label: bool = False
    holds_against: Set[Removal] = frozenset(Removal)


_KEEP_MARKS = (
    # Any value protects, since a misspelt "never" must not cost the object.
    _KeepMark(PRUNE, "", may_be_label=True),
    _KeepMark("helm.sh/resource-policy", "keep"),
    _KeepMark(_ARGO_OPTIONS, "prune=false", holds_against={Removal.PRUNE, Removal.CONFIRMED_PRUNE}),
    _KeepMark(_ARGO_OPTIONS, "prune=confirm", holds_against={Removal.PRUNE}),
    _KeepMark(_ARGO_OPTIONS, "delete=false", holds_against={Removal.UNINSTALL}),
    _KeepMark(_ARGO_OPTIONS, "delete=confirm", holds_against={Removal.UNINSTALL}),
    _KeepMark("kustomize.toolkit.fluxcd.io/prune", "disabled", may_be_label=True),
    _KeepMark("kustomize.toolkit.fluxcd.io/reconcile", "disabled", may_be_label=True),
    _KeepMark("kustomize.toolkit.fluxcd.io/ssa", "ignore", may_be_label=True),
    _KeepMark("kapp.k14s.io/delete-strategy", "orphan"),
    _KeepMark("cli-utils.sigs.k8s.io/on-remove", "keep"),
    _KeepMark("client.lifecycle.config.k8s.io/deletion", "detach"),
)

_REPLACE_MARKS = (
    (REPLACE, {"true"}),
    (_ARGO_OPTIONS, {"force=true", "replace=true"}),
    ("kustomize.toolkit.fluxcd.io/force", {"enabled"}),
    ("kapp.k14s.io/update-strategy", {"fallback-on-replace"}),
    ("kapp.k14s.io/update-strategy", {"always-replace"}),
)


class Tool(NamedTuple):
    """A tool that manages objects. The first of its `marks` shows that it does, and names the release or app."""

    title: str
    marks: tuple[tuple[str, str], ...]


_TOOLS = (
    Tool(
        "the Helm release",
        (
            ("annotations", HELM_RELEASE),
            ("annotations", HELM_RELEASE_NAMESPACE),
            ("labels", "app.kubernetes.io/managed-by"),
        ),
    ),
    Tool("the Argo CD application", (("annotations", _ARGO_TRACKING),)),
    Tool("the Argo CD application", (("labels", "argocd.argoproj.io/instance"),)),
    Tool(
        "the Flux Kustomization",
        (("labels", "kustomize.toolkit.fluxcd.io/name"), ("labels", "kustomize.toolkit.fluxcd.io/namespace")),
    ),
    Tool("the kapp app", (("labels", "kapp.k14s.io/app"), ("labels", "kapp.k14s.io/association"))),
    Tool("the cli-utils inventory", (("annotations", "config.k8s.io/owning-inventory"),)),
)


def keep_mark(obj: Obj, removal: Removal) -> str:
    """The mark that keeps the object, in words such as "annotated KEY: VALUE". Empty if it has none."""
    for mark in _KEEP_MARKS:
        for section in ("annotations", "labels") if mark.may_be_label else ("annotations",):
            text = (obj["metadata"].get(section) or {}).get(mark.key)
            if text is None or removal not in mark.holds_against or _is_copied(obj, section, mark.key):
                continue
            if not mark.value or mark.value in words_in(text):
                return f"{'annotated' if section == 'annotations' else 'labelled'} {mark.key}: {text}"
    return ""


def asks_for_replacement(manifest: Obj) -> bool:
    """Whether an annotation, ours or another tool's, allows deleting the object to change what is immutable."""
    return any(words <= words_in(annotations_of(manifest).get(key) or "") for key, words in _REPLACE_MARKS)


def managing_tools(obj: Obj, appliers: Set[str]) -> Iterator[Tool]:
    """The other tools that manage a live object. A mark that only our `appliers` set came from a manifest."""
    for tool in _TOOLS:
        section, key = tool.marks[0]
        if not (value := (obj["metadata"].get(section) or {}).get(key)):
            continue
        # Argo CD ignores a tracking id that was copied from another object.
        if key == _ARGO_TRACKING and not value.endswith(f"/{name_of(obj)}"):
            continue
        setters = entries_with(obj, "metadata", section, key)
        if not setters or not all(is_apply(entry) and entry.get("manager") in appliers for entry in setters):
            yield tool


def managed_by(obj: Obj, appliers: Set[str]) -> str:
    """Who else manages the object, such as "the Helm release shop". Empty if nobody does."""
    if (tool := next(managing_tools(obj, appliers), None)) is None:
        return ""
    key = tool.marks[0][1]
    return f"{tool.title} {(annotations_of(obj).get(key) or labels_of(obj)[key]).partition(':')[0]}"


def _is_copied(obj: Obj, section: str, key: str) -> bool:
    """A controller's copy of a mark outlasts the original, and would keep the owner for ever."""
    if obj.get("kind") not in _CONTROLLER_MADE or not controller_of(obj):
        return False
    controllers = entries_with(obj, "metadata", "ownerReferences")
    return all(entry in controllers and not is_apply(entry) for entry in entries_with(obj, "metadata", section, key))
