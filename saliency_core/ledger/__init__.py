"""What `predict` has done, and what is left to do."""
