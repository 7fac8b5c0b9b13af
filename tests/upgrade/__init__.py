"""Tests of an upgrade from the last release."""
