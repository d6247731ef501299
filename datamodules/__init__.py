"""Station data in, batches out. Nothing here imports `wlstme`."""
