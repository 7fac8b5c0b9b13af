"""Journeys on real Kubernetes, each module with a hub and settings of its own."""
