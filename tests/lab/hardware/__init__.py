"""Journeys through GPUs, nodes and fast networks, on hubs of their own."""
