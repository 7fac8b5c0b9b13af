"""The JupyterHub plugin: `configure`, the spawner, sign-in, the API and the pages. Only it imports JupyterHub."""
