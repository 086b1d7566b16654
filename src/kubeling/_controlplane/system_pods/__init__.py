"""What kubeadm puts in `kube-system`: the control plane's mirror pods, CoreDNS and kube-proxy, all simulated."""
