"""Tests of the decisions about disks, snapshots and shared volumes."""
