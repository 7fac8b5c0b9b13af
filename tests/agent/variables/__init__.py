"""Tests of keeping notebooks' variables."""
