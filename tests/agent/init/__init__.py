"""Tests of a dev pod's first process."""
