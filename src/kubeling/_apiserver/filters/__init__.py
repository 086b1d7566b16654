"""The filters that `handler.py` wraps around every HTTP request, as in k8s.io/apiserver's `endpoints/filters`."""
