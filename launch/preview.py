"""The same as `ortho-jax preview`. See --help."""

from ortho_jax.cli import run

if __name__ == "__main__":
    run("preview")
