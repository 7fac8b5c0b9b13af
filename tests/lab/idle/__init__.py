"""Journeys through idleness and culling, on hubs of their own."""
