"""Measuring what is at work in a container. It runs on the user's Python, with the standard library alone."""
