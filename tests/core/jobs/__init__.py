"""Tests of the decisions about jobs and sweeps."""
