"""Tests of the decisions about idleness and culling."""
