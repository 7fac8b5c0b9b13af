"""What runs in pods, in a folder for each process. Each folder's docstring says whose Python runs it."""
