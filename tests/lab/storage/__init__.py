"""Journeys through disks, snapshots and shared volumes, on hubs of their own."""
