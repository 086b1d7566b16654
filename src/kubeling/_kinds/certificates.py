"""CertificateSigningRequests."""

STRATEGIES = ()
