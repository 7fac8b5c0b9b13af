"""The Kubernetes objects of jobs: the template of their pods, and each launch."""
