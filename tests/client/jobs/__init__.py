"""Tests of the client's part in jobs and sweeps."""
