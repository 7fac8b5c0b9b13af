"""Tests of the plugin inside JupyterHub, run on both of its versions."""
