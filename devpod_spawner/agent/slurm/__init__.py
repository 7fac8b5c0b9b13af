"""What an sbatch script finds in its job: Slurm's variables, `srun` and `scontrol`. It runs on the user's Python.

Each rank runs `node`, which on rank 0 runs the script. `srun` connects to the nodes, and each starts a `step` for it.
"""
