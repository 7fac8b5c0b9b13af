"""A hub user's servers as dev pods: how they start, and how the API sees them."""
