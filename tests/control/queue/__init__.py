"""Tests of the control layer's part in the queue."""
