"""What runs containers, and their logs and commands."""
