"""Signing in, and holding each user to their present access."""
