"""Tests of the decisions about GPUs, nodes and fast networks."""
