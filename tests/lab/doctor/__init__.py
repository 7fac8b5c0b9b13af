"""Journeys through the doctor, on hubs of their own."""
