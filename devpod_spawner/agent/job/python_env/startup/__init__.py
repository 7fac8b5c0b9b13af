"""A folder that a job has on PYTHONPATH, for its one module."""
