"""Keeping the queue's records and its plan current, and extending leases."""
