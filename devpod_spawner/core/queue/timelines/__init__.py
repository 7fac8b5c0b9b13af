"""What is free over time, on nodes, disks, quotas and budgets."""
