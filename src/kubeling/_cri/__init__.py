"""The container runtime interface (CRI), and the runtimes behind it."""
