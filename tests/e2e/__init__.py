"""Journeys on real Kubernetes, through the sandbox's own hub."""
