"""Tests of signing in, and of access that follows the present."""
