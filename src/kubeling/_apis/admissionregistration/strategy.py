"""The kinds of admissionregistration.k8s.io."""

from kubeling._apis.admissionregistration import policies, webhooks

STRATEGIES = (*webhooks.STRATEGIES, *policies.STRATEGIES)
