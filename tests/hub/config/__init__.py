"""The operator's settings for KubeSpawner, and users' options."""
