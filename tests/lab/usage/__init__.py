"""Journeys through usage and metrics, on hubs of their own."""
