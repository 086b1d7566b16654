"""The durable backend for one process."""
