"""Tests of the chart, the overlays and the operator's scripts."""
