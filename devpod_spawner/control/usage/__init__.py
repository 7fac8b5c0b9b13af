"""Keeping the ledger of who held which GPUs."""
