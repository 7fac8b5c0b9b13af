"""Ending the greedy process before the kernel ends the whole container, and saying so."""
