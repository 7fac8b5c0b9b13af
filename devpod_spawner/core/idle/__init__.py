"""Whether a pod is idle, and what its user is told."""
