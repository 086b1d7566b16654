"""What a caller may do: RBAC."""
