"""Tests of a rank's first process."""
