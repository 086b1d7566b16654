"""The admission plugins for CertificateSigningRequests."""

from __future__ import annotations

import base64

from kubeling._apimachinery.identity import MASTERS
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import SIGNING_REQUESTS
from kubeling._apimachinery.text import quote
from kubeling._apiserver.admission.chain import CREATE, UPDATE, AdmissionAttributes, AdmissionPlugin
from kubeling._apiserver.authorization.authorizer import Authorizer
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestInfo

_CLIENT_SIGNER = "kubernetes.io/kube-apiserver-client"
_VERBS = {"approval": "approve", "status": "sign"}


class CertificateSigners(AdmissionPlugin):
    """The plugin that checks who may approve and sign (CertificateApproval and CertificateSigning)."""

    routes = tuple((UPDATE, SIGNING_REQUESTS, subresource) for subresource in _VERBS)

    def __init__(self, lister: StoreLister, authorizer: Authorizer) -> None:
        self._lister, self._authorizer = lister, authorizer

    async def validate(self, attrs: AdmissionAttributes) -> None:
        old: Obj = attrs.old or attrs.object
        verb, signer = _VERBS[attrs.ctx.subresource], old["spec"]["signerName"]
        if verb == "sign" and attrs.object["status"] == old["status"]:
            return
        for name in (signer, signer.partition("/")[0] + "/*"):
            info = RequestInfo(verb, SIGNING_REQUESTS.group, "*", "signers", name=name)
            if self._authorizer.decide(attrs.ctx.user, info).allowed:
                return
        raise attrs.forbidden(f"user not permitted to {verb} requests with signerName {quote(signer)}")


class CertificateSubjectRestriction(AdmissionPlugin):
    """The plugin that refuses requests for a client certificate in `system:masters`."""

    routes = ((CREATE, SIGNING_REQUESTS, ""),)

    async def validate(self, attrs: AdmissionAttributes) -> None:
        spec = attrs.object["spec"]
        if spec["signerName"] != _CLIENT_SIGNER:
            return
        from cryptography import x509

        try:
            subject = x509.load_pem_x509_csr(base64.b64decode(spec["request"])).subject
        except ValueError as error:
            raise attrs.forbidden(f"failed to parse CSR: {error}") from None
        if any(name.value == MASTERS for name in subject.get_attributes_for_oid(x509.NameOID.ORGANIZATION_NAME)):
            raise attrs.forbidden(f"use of {_CLIENT_SIGNER} signer with {MASTERS} group is not allowed")
