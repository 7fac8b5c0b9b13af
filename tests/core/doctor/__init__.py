"""Tests of the decisions about the doctor."""
