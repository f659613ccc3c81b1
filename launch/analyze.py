"""The same as `ortho-jax analyze`. See --help."""

from ortho_jax.cli import run

if __name__ == "__main__":
    run("analyze")
