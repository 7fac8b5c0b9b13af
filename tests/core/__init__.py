"""Tests of decisions, with values alone."""
