"""Metrics, intervals, thresholds and comparisons. No JAX."""
