"""Who may use the hub, their secrets and logins, and telling them things."""
