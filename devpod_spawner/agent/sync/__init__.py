"""The pod's end of `devpodctl sync` and `cp`. It runs on the user's Python, and the client shares parts of it."""
