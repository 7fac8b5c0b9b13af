"""Showing a port or JupyterLab to another user, on top of JupyterHub's shares."""
