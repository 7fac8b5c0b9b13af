"""Journeys through images."""
