"""./scripts/test and ./scripts/lint."""
