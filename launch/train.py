"""The same as `ortho-jax train`. See --help."""

from ortho_jax.cli import run

if __name__ == "__main__":
    run("train")
