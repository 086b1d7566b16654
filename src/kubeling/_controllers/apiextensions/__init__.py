"""What the API server itself does for CustomResourceDefinitions and APIServices."""
