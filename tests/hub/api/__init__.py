"""Tests of the API's requests and results in JupyterHub."""
