"""The steps that exec, attach, port-forward and the proxies share."""

from __future__ import annotations

from kubeling._apimachinery.errors import BadRequestError
from kubeling._apimachinery.objects import Obj, name_of
from kubeling._apiserver.admission.chain import CONNECT, Admission, AdmissionAttributes
from kubeling._apiserver.http.messages import HttpRequest
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestContext
from kubeling._apiserver.subresources.pod_location import require_kubelet
from kubeling._helpers.pods import node_of


async def admit_connect(admission: Admission, ctx: RequestContext, kind: str, options: Obj) -> None:
    attrs = AdmissionAttributes(CONNECT, ctx, {"kind": kind, "apiVersion": "v1", **options})
    await admission.mutate(attrs)
    await admission.validate(attrs)


def require_node_and_upgrade(lister: StoreLister, pod: Obj, request: HttpRequest) -> None:
    if not node_of(pod):
        raise BadRequestError(f"pod {name_of(pod)} does not have a host assigned")
    require_kubelet(lister, pod)
    if not request.is_upgrade:
        raise BadRequestError("Upgrade request required")
