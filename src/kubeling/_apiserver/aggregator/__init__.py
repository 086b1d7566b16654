"""How the Services behind APIServices and webhooks are reached."""
