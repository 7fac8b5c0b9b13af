"""Tests of choosing and starting Jupyter."""
