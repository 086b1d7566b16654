"""Facts about built-in kinds that several components need, as k8s.io/component-helpers."""
