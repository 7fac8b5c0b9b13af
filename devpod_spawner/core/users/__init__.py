"""Users: their access, ids, keys and notices."""
