"""The wrapper, which is the first process of a job's rank. It runs on the user's Python, with the standard library.

Only `killed_job` runs in the sidecar.
"""
