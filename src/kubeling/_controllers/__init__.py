"""The reconcilers and the scheduler. They know only the Api protocol."""
