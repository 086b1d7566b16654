"""The OpenAPI documents, made from the catalog when they are first asked for."""
