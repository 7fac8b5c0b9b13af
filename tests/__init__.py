"""The tests. docs/sandbox.md says how to run and write them."""
