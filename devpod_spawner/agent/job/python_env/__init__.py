"""A job's Python environment: one that its user had activated, or one that is built on top of the image's."""
