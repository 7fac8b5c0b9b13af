"""All that patches JupyterHub or uses its private state."""
