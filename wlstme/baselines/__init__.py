"""Naive, linear and single-station models."""
