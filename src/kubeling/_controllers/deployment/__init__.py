"""The Deployment controller: a ReplicaSet for each revision of the template, and rollouts from one to the next."""
