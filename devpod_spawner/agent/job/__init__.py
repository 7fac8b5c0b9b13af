"""The first process of a job's rank. It runs on the user's Python, with the standard library alone."""
