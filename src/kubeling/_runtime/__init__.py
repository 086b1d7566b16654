"""What controllers run on: informers, work queues and the runner."""
