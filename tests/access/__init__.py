"""Tests of who may call each route."""
