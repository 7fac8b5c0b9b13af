"""What the admin panel shows, and what an admin may do."""
