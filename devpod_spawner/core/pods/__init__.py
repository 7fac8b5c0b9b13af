"""What a dev pod's state means, and what it may be given."""
