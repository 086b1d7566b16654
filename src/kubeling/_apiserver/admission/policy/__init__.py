"""ValidatingAdmissionPolicy. It loads once a cluster binds a policy."""
