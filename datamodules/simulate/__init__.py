"""Simulated stores whose right answers are known."""
