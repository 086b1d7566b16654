"""The controllers, by the names that `--controllers` takes. They know only the Api protocol."""
