"""Tests of the decisions about images."""
