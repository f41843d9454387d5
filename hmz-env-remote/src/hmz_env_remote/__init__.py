"""ssh hosts and Slurm clusters as hmz environments."""
