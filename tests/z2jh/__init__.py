"""Tests in the JupyterHub chart's own hub."""
