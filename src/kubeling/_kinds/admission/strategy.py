"""The kinds of admissionregistration.k8s.io."""

from kubeling._kinds.admission import policies, webhooks

STRATEGIES = (*webhooks.STRATEGIES, *policies.STRATEGIES)
