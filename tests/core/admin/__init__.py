"""Tests of the decisions about administration."""
