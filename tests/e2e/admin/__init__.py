"""Journeys through administration."""
