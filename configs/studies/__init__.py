"""Study configs. Each has `get_config(edition)`, for "full" or "small"."""
