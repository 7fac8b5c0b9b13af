"""What the sandbox needs of this machine: its programs, Python environments and root."""
