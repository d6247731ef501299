"""Bundles and forecasts. Issuing a forecast never imports torch."""
