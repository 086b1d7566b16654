"""The order that manifests declare: Helm's hooks, and Argo CD's hooks and sync waves. It only reads annotations."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

import msgspec

from kubeling._apimachinery.objects import Obj, annotations_of, edited, name_of, with_metadata
from kubeling._apimachinery.text import quote

_HELM_HOOK, _HELM_WEIGHT, _HELM_POLICY = (f"helm.sh/hook{end}" for end in ("", "-weight", "-delete-policy"))
_ARGO_HOOK, _ARGO_WAVE, _ARGO_POLICY = (
    f"argocd.argoproj.io/{name}" for name in ("hook", "sync-wave", "hook-delete-policy")
)
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,18}")
# With its suffix, a generated name fits in a label, as a Job's must.
_LONGEST_PREFIX, _SUFFIX_LENGTH = 55, 8


class Action(StrEnum):
    """What a run does to a release."""

    INSTALL = "install"
    UPGRADE = "upgrade"
    ROLLBACK = "rollback"
    DELETE = "delete"


class Stage(StrEnum):
    """When in a run a hook is due: before the other objects, among them, after them, or once the run has failed."""

    PRE = "pre"
    SYNC = "sync"
    POST = "post"
    FAILURE = "failure"


class DeletePolicy(StrEnum):
    """When a hook's object is deleted."""

    BEFORE_CREATION = "before-hook-creation"
    SUCCEEDED = "hook-succeeded"
    FAILED = "hook-failed"


_SYNCS = (Action.INSTALL, Action.UPGRADE, Action.ROLLBACK)
_EVENTS: dict[str, dict[str, list[tuple[Stage, Action]]]] = {
    # Argo CD's comes first, since Argo CD prefers it on an object that has both.
    _ARGO_HOOK: {
        "PreSync": [(Stage.PRE, action) for action in _SYNCS],
        "Sync": [(Stage.SYNC, action) for action in _SYNCS],
        "PostSync": [(Stage.POST, action) for action in _SYNCS],
        "SyncFail": [(Stage.FAILURE, action) for action in _SYNCS],
        "PreDelete": [(Stage.PRE, Action.DELETE)],
        "PostDelete": [(Stage.POST, Action.DELETE)],
    },
    _HELM_HOOK: {f"{stage}-{action}": [(stage, action)] for stage in (Stage.PRE, Stage.POST) for action in Action},
}
_NEVER_DUE = {"test", "test-success", "test-failure", "skip"}
_POLICIES = {spelling: policy for policy in DeletePolicy for spelling in (policy.value, policy.replace("-", ""))}


class Hook(NamedTuple):
    """What an object's annotations say of it as a hook. `events` has the name of each, in its tool's spelling."""

    # The annotation that makes it one.
    key: str
    events: dict[tuple[Stage, Action], str]
    weight: int
    policies: frozenset[DeletePolicy]

    @property
    def is_argo(self) -> bool:
        return self.key == _ARGO_HOOK

    def is_for(self, *actions: Action) -> bool:
        return any(action in actions for _, action in self.events)


def hook_of(obj: Obj) -> Hook | None:
    annotations = annotations_of(obj)
    for key, known in _EVENTS.items():
        # Helm 2's `crd-install` asks for no more than the order that CRDs have anyway.
        if (text := annotations.get(key)) and "crd-install" not in (words := words_in(text)):
            events = {event: name for name, events in known.items() if name.lower() in words for event in events}
            weights = (_ARGO_WAVE, _HELM_WEIGHT) if key == _ARGO_HOOK else (_HELM_WEIGHT, _ARGO_WAVE)
            policies = frozenset(_POLICIES[word] for word in _policy_words(obj) if word in _POLICIES)
            return Hook(key, events, _number(obj, *weights), policies)
    return None


def wave_of(obj: Obj) -> int:
    return _number(obj, _ARGO_WAVE)


def malformed_order(obj: Obj) -> Iterator[str]:
    """The weights and waves that are no numbers. Taking one for zero would change the order in silence."""
    for key in (_ARGO_WAVE, _HELM_WEIGHT) if hook_of(obj) else (_ARGO_WAVE,):
        if (text := (annotations_of(obj).get(key) or "").strip()) and not _WHOLE_NUMBER.fullmatch(text):
            yield f"the annotation {key} must be a whole number, not {quote(text)}"


def unknown_words(obj: Obj) -> Iterator[str]:
    """A warning for each event and delete policy of a hook that may be misspelt."""
    if not (hook := hook_of(obj)):
        return
    events = {name.lower() for name in _EVENTS[hook.key]} | _NEVER_DUE
    for word in sorted(words_in(annotations_of(obj)[hook.key]) - events):
        yield f"the hook's event {quote(word)} is not known, and has no effect"
    for word in sorted(_policy_words(obj) - _POLICIES.keys()):
        yield f"the hook's delete policy {quote(word)} is not known, and has no effect"


def with_hook_name(obj: Obj) -> Obj:
    """Names a hook that has only a `generateName`. The name follows from the manifest, so a later run finds it."""
    if name_of(obj) or not hook_of(obj):
        return obj
    suffix = public_digest([obj])[:_SUFFIX_LENGTH]
    return with_metadata(obj, name=obj["metadata"]["generateName"][:_LONGEST_PREFIX] + suffix, generateName=None)


def public_digest(objects: list[Obj]) -> str:
    """A hash that anyone may see. It leaves out a Secret's values, which could be guessed from it."""
    shown = [
        with_metadata(edited(obj, data=None, stringData=None), annotations=None) if obj["kind"] == "Secret" else obj
        for obj in objects
    ]
    return hashlib.sha256(msgspec.json.encode(shown, order="sorted")).hexdigest()


def words_in(text: str) -> set[str]:
    return {word.strip().lower() for word in text.split(",")} - {""}


def _policy_words(obj: Obj) -> set[str]:
    return {word for key in (_HELM_POLICY, _ARGO_POLICY) for word in words_in(annotations_of(obj).get(key) or "")}


def _number(obj: Obj, *keys: str) -> int:
    texts = ((annotations_of(obj).get(key) or "").strip() for key in keys)
    return next((int(text) for text in texts if _WHOLE_NUMBER.fullmatch(text)), 0)
