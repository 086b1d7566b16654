"""Authorization: decides by RBAC whether a user may make a request."""
