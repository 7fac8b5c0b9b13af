"""Journeys through the queue, leases and quotas, on hubs of their own."""
