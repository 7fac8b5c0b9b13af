"""The commands for jobs, GPU shells among them."""
