"""Journeys through GPUs, nodes and fast networks."""
