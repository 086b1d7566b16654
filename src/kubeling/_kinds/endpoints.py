"""Endpoints and EndpointSlices."""

STRATEGIES = ()
