"""Sending a job with its code, and bringing back its logs and outputs."""
