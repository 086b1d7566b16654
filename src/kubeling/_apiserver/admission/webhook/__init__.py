"""The mutating and validating admission webhooks. They load once a cluster configures one."""
