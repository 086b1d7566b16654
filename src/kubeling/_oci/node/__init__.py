"""The node process, which is the first process of the namespaces that hold every pod, and the calls into it."""
