"""The manual's tools. Its pages are in docs/."""
