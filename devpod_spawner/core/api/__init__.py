"""The API's requests and results, and the limits on each caller."""
