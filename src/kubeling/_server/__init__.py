"""The HTTP edge: connections, routes, content negotiation, discovery and OpenAPI."""
