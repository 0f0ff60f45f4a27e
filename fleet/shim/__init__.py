"""Runs as the main process of a worker's unit. There is one for each worker, so it imports few standard modules."""
