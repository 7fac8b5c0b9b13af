"""What admins see and do: the panel's data, the gauges for Prometheus, their actions and the audit log."""
