"""Tests of the Python client and devpodctl, with no cluster."""
