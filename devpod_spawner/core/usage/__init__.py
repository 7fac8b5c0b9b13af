"""The ledger of who held which GPUs, and the reports and metrics made from it."""
