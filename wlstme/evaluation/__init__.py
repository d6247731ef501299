"""Predictions in, scores out. Nothing here knows a model."""
