"""Tests of dev pods in JupyterHub."""
