"""API Priority and Fairness: sorts requests into priority levels, and shares the server among them."""
