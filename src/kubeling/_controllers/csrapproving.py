"""Approves a request for a kubelet's client certificate, if a SubjectAccessReview allows its maker to have one."""

from __future__ import annotations

from datetime import timedelta

from kubeling._apimachinery.conditions import condition_is_true, conditions_of
from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._apimachinery.resources import SIGNING_REQUESTS, Resource
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue
from kubeling._controllers.util.controllerutil import condition
from kubeling._helpers.certificates import KUBELET_CLIENT_SIGNER

_REVIEWS = Resource("authorization.k8s.io", "v1", "subjectaccessreviews", "SubjectAccessReview", False)
# The maker of a request may be given the right later.
_RETRY_PERIOD = timedelta(seconds=10)


async def _approve(csr: Obj, ctx: ReconcileContext) -> Requeue | None:
    spec = csr["spec"]
    is_decided = (
        "certificate" in csr["status"] or condition_is_true(csr, "Approved") or condition_is_true(csr, "Denied")
    )
    if is_decided or spec["signerName"] != KUBELET_CLIENT_SIGNER:
        return None
    from kubeling._controllers.util.certificate_requests import SignerValidationError, checked_request

    try:
        is_own = checked_request(spec).common_name == spec.get("username")
    except SignerValidationError:
        return None
    for subresource, whose in [("selfnodeclient", "self kubelet"), ("nodeclient", "kubelet")][0 if is_own else 1 :]:
        if await _may_create(subresource, spec, ctx):
            message = f"Auto approving {whose} client certificate after SubjectAccessReview."
            status = {"conditions": [*conditions_of(csr), condition("Approved", True, "AutoApproved", message)]}
            await ctx.api.update(SIGNING_REQUESTS, {**csr, "status": status}, subresource="approval")
            return None
    return Requeue(ctx.clock.now() + _RETRY_PERIOD, is_poll=True)


async def _may_create(subresource: str, spec: Obj, ctx: ReconcileContext) -> bool:
    maker = without_empty(user=spec.get("username"), **{key: spec.get(key) for key in ("uid", "groups", "extra")})
    action = {"verb": "create", "group": SIGNING_REQUESTS.group, "resource": SIGNING_REQUESTS.plural}
    review = _REVIEWS.typed(metadata={}, spec={**maker, "resourceAttributes": {**action, "subresource": subresource}})
    return bool((await ctx.api.create(_REVIEWS, review))["status"]["allowed"])


CSRAPPROVING_CONTROLLER = Controller("csrapproving", SIGNING_REQUESTS, _approve)
