"""The hub's pages and the GPU picker. Their scripts are in `static`."""
