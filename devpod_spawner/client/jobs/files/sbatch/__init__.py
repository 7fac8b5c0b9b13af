"""Slurm's batch scripts as job files. Every directive is honoured, or reported with the reason why not."""
