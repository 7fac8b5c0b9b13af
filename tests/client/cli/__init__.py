"""Tests of devpodctl's commands."""
