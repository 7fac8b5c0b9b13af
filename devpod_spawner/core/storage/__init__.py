"""The rules for disks, their snapshots and copies, and shared volumes."""
