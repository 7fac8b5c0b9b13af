"""Tests under cgroup v2 and on NFS, in a virtual machine."""
