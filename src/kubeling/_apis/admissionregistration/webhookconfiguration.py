"""Mutating and validating webhook configurations."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Path, Required
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, Resource
from kubeling._apis.admissionregistration import validation
from kubeling._apis.admissionregistration.validation import match_conditions
from kubeling._apis.columns import AGE, NAME, Column, count_of
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation.fields import FieldValidator, distinct, each, holds, one_of, required
from kubeling._apis.validation.formats import dns_subdomain
from kubeling._apis.validation.webhook_client_config import client_config, review_versions
from kubeling._schema.cel.admission_env import CelEnvironment

_DEFAULTS = {"failurePolicy": "Fail", **validation.MATCH_DEFAULTS, "timeoutSeconds": 10}


def _side_effects(webhook: Obj, at: Path) -> Iterator[FieldError]:
    if webhook.get("sideEffects") is None:
        yield Required(at / "sideEffects", "must specify one of None, NoneOnDryRun")
    else:
        yield from one_of("None", "NoneOnDryRun")(webhook["sideEffects"], at / "sideEffects")


_WEBHOOK = each(
    FieldValidator(
        "name",
        required,
        dns_subdomain,
        holds(
            lambda name: name.count(".") > 1 or names.dns_subdomain(name),
            "should be a domain with at least three segments separated by dots",
        ),
    ),
    FieldValidator("rules", each(validation.request_rule)),
    validation.failure_policy,
    validation.match_policy,
    _side_effects,
    FieldValidator(
        "timeoutSeconds", holds(lambda count: 1 <= count <= 30, "the timeout value must be between 1 and 30 seconds")
    ),
    validation.selectors,
    FieldValidator("reinvocationPolicy", one_of("IfNeeded", "Never")),
    FieldValidator("clientConfig", client_config),
    FieldValidator("matchConditions", match_conditions(CelEnvironment())),
    FieldValidator("admissionReviewVersions", review_versions("must specify one of v1, v1beta1"), absent=[]),
)


def _configuration(resource: Resource) -> Strategy:
    return Strategy(
        resource=resource,
        defaults={
            "MutatingWebhook": {**_DEFAULTS, "reinvocationPolicy": "Never"},
            "ValidatingWebhook": _DEFAULTS,
            "RuleWithOperations": validation.RULE_DEFAULTS,
            "ServiceReference": {"port": 443},
        },
        generation_follows=("webhooks",),
        standard_finalizers=False,
        validate=(FieldValidator("webhooks", _WEBHOOK, distinct(key="name", ignore_empty=True)),),
        columns=(NAME, Column("Webhooks", count_of("webhooks"), type="integer"), AGE),
        allow_unconditional_update=False,
    )


MUTATING_WEBHOOK_CONFIGURATION = _configuration(MUTATING_WEBHOOKS)
VALIDATING_WEBHOOK_CONFIGURATION = _configuration(VALIDATING_WEBHOOKS)
