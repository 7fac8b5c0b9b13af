"""Tests of the control layer's part in idleness and culling."""
