"""Tests of the decisions about launchers."""
