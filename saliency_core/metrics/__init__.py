"""Per-photo scores and totals that merge."""
