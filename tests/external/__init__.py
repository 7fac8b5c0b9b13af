"""Tests of the demo in an existing cluster."""
