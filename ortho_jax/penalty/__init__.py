"""The penalty: its mathematics, layer discovery and the optax transform. No I/O."""
