"""Tests of the decisions about users and their access."""
