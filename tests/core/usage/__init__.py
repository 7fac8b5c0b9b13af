"""Tests of the decisions about usage and metrics."""
