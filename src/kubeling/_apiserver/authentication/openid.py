"""The documents by which another system verifies the cluster's tokens."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj
from kubeling._helpers.serviceaccount import ISSUER, Signer


def configuration(host: str) -> Obj:
    return {
        "issuer": ISSUER,
        "jwks_uri": f"https://{host}/openid/v1/jwks",
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["ES256"],
    }


def key_set(signer: Signer) -> Obj:
    return {"keys": [signer.public_key]}
