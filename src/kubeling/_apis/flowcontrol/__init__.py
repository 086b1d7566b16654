"""The flowcontrol.apiserver.k8s.io group. Its objects are stored and validated, but they queue no request."""
