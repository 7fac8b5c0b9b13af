"""Journeys through dev pods, on hubs of their own."""
