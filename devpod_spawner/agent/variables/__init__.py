"""Saving a notebook's variables and restoring them, inside its kernel and on the user's Python.

etc/python-startup.py loads this folder under a private name, so its modules import one another relatively, and
nothing else but the standard library. `kernel.py` decides when; `saving.py` and `loading.py` work on any namespace.
"""
