"""Trained networks and functions that turn images into features, and where they come from."""
