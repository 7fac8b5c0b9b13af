"""Journeys through jobs and sweeps."""
