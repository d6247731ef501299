"""Benchmarks. Run each from the top of the checkout; docs/benchmarks.md lists the commands."""
