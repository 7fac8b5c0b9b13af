"""The sidecar, which takes connections for a pod. It runs on the sshd image's Python."""
