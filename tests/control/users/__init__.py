"""Tests of the control layer's part in users, their secrets and notices."""
