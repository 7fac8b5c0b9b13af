"""Tests of the control layer's part in administration."""
