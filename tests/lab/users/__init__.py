"""Journeys through users and their access, on hubs of their own."""
