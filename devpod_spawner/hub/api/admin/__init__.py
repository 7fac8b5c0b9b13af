"""The endpoints for admins."""
