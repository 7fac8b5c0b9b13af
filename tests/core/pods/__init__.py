"""Tests of the decisions about dev pods."""
