"""The controllers that kube-apiserver runs for CustomResourceDefinitions and APIServices. They are always on."""
