"""The subresources that a kubelet would answer: logs and exec."""
