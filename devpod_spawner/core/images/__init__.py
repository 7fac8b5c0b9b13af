"""Which image a request means, and whether it may and can run."""
