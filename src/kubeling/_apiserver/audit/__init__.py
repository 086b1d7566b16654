"""The audit log: which requests a policy asks for, their events, and the file that holds them."""
