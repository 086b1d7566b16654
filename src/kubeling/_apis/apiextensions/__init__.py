"""The apiextensions.k8s.io group, and the strategies of the custom kinds that it defines."""
