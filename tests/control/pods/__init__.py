"""Tests of the control layer's part in dev pods."""
