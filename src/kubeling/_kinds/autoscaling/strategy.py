"""HorizontalPodAutoscalers, in both versions."""

STRATEGIES = ()
