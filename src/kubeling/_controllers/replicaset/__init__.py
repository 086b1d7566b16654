"""The ReplicaSet and ReplicationController controllers."""
