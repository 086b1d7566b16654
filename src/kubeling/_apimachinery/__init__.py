"""What every layer shares, as k8s.io/apimachinery: objects, errors, selectors and the Api protocol."""
