"""Finding, reaping and stopping a container's processes, for dev pods and jobs alike."""
