#!/bin/sh
# Runs the command itself as a job, where login nodes allow no long processes:
#   sbatch infra/slurm/driver.sbatch predict PHOTOS --out DIR --cluster infra/slurm/cpu.toml
# If it runs out of time, submit it again: it goes on from where it stopped.
#SBATCH --job-name=saliency-driver
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=24:00:00
#SBATCH --requeue

exec saliency "$@"
