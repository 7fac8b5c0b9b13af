"""Tests of the client's connections."""
