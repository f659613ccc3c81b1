"""The same as `ortho-jax compare`. See --help."""

from ortho_jax.cli import run

if __name__ == "__main__":
    run("compare")
