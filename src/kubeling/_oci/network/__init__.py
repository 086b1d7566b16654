"""The network of real containers: pods' namespaces, Services and DNS (a CNI plugin, kube-proxy and CoreDNS)."""
