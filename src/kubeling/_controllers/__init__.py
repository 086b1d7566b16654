"""The built-in controllers (kube-controller-manager): one module or folder for each name that `--controllers` takes."""
