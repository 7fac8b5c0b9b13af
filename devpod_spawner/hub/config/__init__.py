"""Reading the operator's settings for the hub and KubeSpawner, and users' options among them."""
