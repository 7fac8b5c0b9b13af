"""Tests of the activity probe."""
