"""What the API takes and gives. Fields may be added, never renamed or removed."""
