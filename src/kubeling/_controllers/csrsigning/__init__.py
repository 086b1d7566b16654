"""The controller that signs approved CertificateSigningRequests."""
