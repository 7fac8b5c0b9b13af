"""Choosing, starting and watching a dev pod's Jupyter. It runs on the user's Python."""
