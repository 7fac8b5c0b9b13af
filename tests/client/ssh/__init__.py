"""Tests of the client's use of OpenSSH."""
