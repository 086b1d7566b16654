"""kube-aggregator: the group versions that APIServices hand to extension API servers."""
