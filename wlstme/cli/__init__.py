"""One small module per command: each parses its arguments and calls the Python API."""
