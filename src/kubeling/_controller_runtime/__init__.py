"""What controllers run on, as controller-runtime: informers, work queues and the manager."""
