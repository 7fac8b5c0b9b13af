"""Tests of staging, disk copies and the files pod."""
