"""A cluster across a network: kubeconfig, credentials, HTTP and the `Api` on top of them."""
