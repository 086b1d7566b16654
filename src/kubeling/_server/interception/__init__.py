"""What a test puts between its clients and the server: a log of their requests, and faults."""
