"""Submitting, launching and following jobs, and reading their logs."""
