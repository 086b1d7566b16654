"""The scheduler, which gives each pod a node."""
