"""Tests of the control layer, against a scripted API server."""
