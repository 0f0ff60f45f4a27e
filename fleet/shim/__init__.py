"""The main process of a worker's unit. There is one per worker, so it keeps to a few standard modules."""
