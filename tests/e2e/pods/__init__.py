"""Journeys through dev pods."""
