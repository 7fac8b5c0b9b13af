"""A hub user's servers as dev pods: their options, profiles and starts."""
