"""The backend that replicas share."""
