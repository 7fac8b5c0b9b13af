"""Journeys through images, on hubs of their own."""
