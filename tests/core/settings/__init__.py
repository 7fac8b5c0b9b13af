"""Tests of the decisions about the operator's settings."""
