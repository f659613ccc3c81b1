"""Training configs. Each file has a `get_config()`."""
