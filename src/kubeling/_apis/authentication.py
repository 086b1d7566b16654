"""The authentication.k8s.io group, whose requests are answered and never stored."""

from __future__ import annotations

from kubeling._apimachinery.resources import Resource
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation.fields import FieldValidator
from kubeling._apis.validation.formats import token_lifetime

token_request_errors = FieldValidator("spec.expirationSeconds", token_lifetime)

_GROUP = "authentication.k8s.io"
SELF_SUBJECT_REVIEW = Strategy(resource=Resource(_GROUP, "v1", "selfsubjectreviews", "SelfSubjectReview", False))
TOKEN_REVIEW = Strategy(resource=Resource(_GROUP, "v1", "tokenreviews", "TokenReview", False))
