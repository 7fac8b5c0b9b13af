"""Tests of what patches JupyterHub."""
