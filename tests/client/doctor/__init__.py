"""Tests of the client's part in the doctor."""
