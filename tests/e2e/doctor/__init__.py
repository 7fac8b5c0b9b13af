"""Journeys through the doctor."""
