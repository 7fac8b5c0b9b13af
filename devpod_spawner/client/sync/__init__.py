"""Keeping a folder of this machine in a pod. `agent/sync/` is the other end."""
