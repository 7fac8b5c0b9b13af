"""What the product does: read the state, let `core` decide, act.

`services.py` puts the parts together, and `steps.py` lists all that runs with no request. The folders are the
features, and the other modules here serve several of them.
"""
