"""Asking pods whether they are idle, then warning and stopping them."""
