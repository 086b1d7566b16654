"""CEL's standard functions and Kubernetes' extension libraries. Each module lists its `OVERLOADS`."""
