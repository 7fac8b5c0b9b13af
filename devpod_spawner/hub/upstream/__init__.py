"""All that patches JupyterHub, KubeSpawner, OAuthenticator or Tornado, or uses their private names.

Each use says why no public hook will do. `check` lists the names, and stops the hub if one has gone.
"""
