"""What a worker may see and touch."""
