"""Tests of the decisions about the API's requests and results."""
