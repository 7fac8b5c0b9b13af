"""Stopping a container's processes in order, for dev pods and jobs alike."""
