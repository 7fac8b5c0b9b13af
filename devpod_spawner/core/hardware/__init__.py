"""What the cluster has: nodes, GPU types, processors and fast networks."""
