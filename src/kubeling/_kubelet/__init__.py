"""The kubelet, of which one serves all the simulated nodes."""
