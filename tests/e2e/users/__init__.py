"""Journeys through users and their access."""
