"""Tables, station files and weather grids in, a store out. `command.ingest` is the way in."""
