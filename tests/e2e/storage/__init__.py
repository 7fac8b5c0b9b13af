"""Journeys through disks, snapshots and shared volumes."""
