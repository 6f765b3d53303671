"""Local, existing and Slurm clusters, and the one way to give them work."""
