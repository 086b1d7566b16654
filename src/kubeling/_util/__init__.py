"""Tools that know nothing of Kubernetes: the clock, tasks, threads and memos."""
