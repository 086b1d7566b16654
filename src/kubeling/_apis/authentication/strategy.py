"""The kinds that are answered and never stored. Their rules are in `authorization/validation.py`."""

from __future__ import annotations

from kubeling._apimachinery.resources import Resource
from kubeling._apis.strategy import Strategy

_AUTHENTICATION, _AUTHORIZATION = "authentication.k8s.io", "authorization.k8s.io"

STRATEGIES = tuple(
    Strategy(resource=Resource(group, "v1", f"{kind.lower()}s", kind, namespaced))
    for group, kind, namespaced in (
        ("", "Binding", True),
        (_AUTHENTICATION, "SelfSubjectReview", False),
        (_AUTHENTICATION, "TokenReview", False),
        (_AUTHORIZATION, "LocalSubjectAccessReview", True),
        (_AUTHORIZATION, "SelfSubjectAccessReview", False),
        (_AUTHORIZATION, "SelfSubjectRulesReview", False),
        (_AUTHORIZATION, "SubjectAccessReview", False),
    )
)
