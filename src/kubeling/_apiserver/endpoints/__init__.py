"""From an HTTP request to the registry and back: routes, negotiation, discovery and OpenAPI."""
