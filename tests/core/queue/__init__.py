"""Tests of the decisions about the queue, leases and quotas."""
