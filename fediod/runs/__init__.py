"""What a run keeps, logs and shows."""
