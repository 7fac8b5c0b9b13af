"""Gathering the facts that the doctor judges, and running its probe pods."""
