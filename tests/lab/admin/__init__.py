"""Journeys through administration, on hubs of their own."""
