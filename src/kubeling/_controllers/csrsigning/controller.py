"""Signs the approved requests to the built-in signers. `cryptography` is imported with the first of them."""

from __future__ import annotations

import base64
from datetime import UTC, datetime

from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import SIGNING_REQUESTS
from kubeling._controller_runtime.controller import Controller, ReconcileContext
from kubeling._controllers.util.controllerutil import condition, write_status
from kubeling._helpers.certificates import CLIENT_SIGNER, KUBELET_CLIENT_SIGNER, KUBELET_SERVING_SIGNER

_SIGNERS = (CLIENT_SIGNER, KUBELET_CLIENT_SIGNER, KUBELET_SERVING_SIGNER)


def _needs_signing(csr: Obj) -> bool:
    is_open = "certificate" not in csr["status"] and not condition_is_true(csr, "Failed")
    return csr["spec"]["signerName"] in _SIGNERS and is_open and condition_is_true(csr, "Approved")


def csrsigning_controller(authority: str, authority_key: str) -> Controller:
    async def sign(csr: Obj, ctx: ReconcileContext) -> None:
        if not _needs_signing(csr):
            return
        from kubeling._controllers.csrsigning.authority import issue_certificate
        from kubeling._controllers.util.certificate_requests import SignerValidationError, checked_request

        status = csr["status"]
        try:
            # TLS checks dates by the system's clock, not the cluster's.
            pem = issue_certificate(
                checked_request(csr["spec"]), csr["spec"], authority, authority_key, datetime.now(UTC)
            )
        except SignerValidationError as error:
            failed = condition("Failed", True, "SignerValidationFailure", str(error))
            await write_status(csr, {**status, "conditions": [*status["conditions"], failed]}, ctx)
        else:
            await write_status(csr, {**status, "certificate": base64.b64encode(pem).decode()}, ctx)

    return Controller("csrsigning", SIGNING_REQUESTS, sign)
