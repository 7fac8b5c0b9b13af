"""Job files: our own in YAML or JSON, and madengine's configs."""
