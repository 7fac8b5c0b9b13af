"""Keeping the ledger, and the hub's metrics."""
