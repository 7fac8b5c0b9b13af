"""The first process of a dev pod. It runs on the user's Python, with the standard library alone."""
