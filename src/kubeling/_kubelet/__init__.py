"""The kubelet of the simulated nodes."""
