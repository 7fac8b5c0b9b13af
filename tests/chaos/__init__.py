"""Tests that break the hub and the cluster at random."""
