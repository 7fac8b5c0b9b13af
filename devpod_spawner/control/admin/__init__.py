"""The admin panel's data, admins' actions and the audit log."""
