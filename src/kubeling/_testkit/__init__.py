"""What is behind `kubeling.Cluster`: a control plane in a thread, snapshots, faults and the request log."""
