"""Webhook configurations and admission policies."""

STRATEGIES = ()
