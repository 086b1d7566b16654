"""Tools that know nothing of Kubernetes: the clock, tasks, threads, backoff and caches."""
