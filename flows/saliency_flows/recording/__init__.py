"""What a run leaves in Prefect, and the server that keeps it."""
