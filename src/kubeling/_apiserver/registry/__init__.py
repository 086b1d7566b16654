"""The generic registry: the one path that every read and write takes, from HTTP or from inside the process."""
