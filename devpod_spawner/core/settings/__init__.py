"""The operator's settings, as checked values. `devpod` holds them all."""
