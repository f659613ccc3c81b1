"""The one exception that means "the caller can fix this"."""

from collections.abc import Iterable, Mapping


class InputError(ValueError):
    """A bad argument, file or config. The command line prints it without a traceback."""


def choose[T](kind: str, name: str, options: Mapping[str, T]) -> T:
    """Returns `options[name]`, or raises an error that lists the known names."""
    if name not in options:
        raise InputError(f"Unknown {kind} {name!r}. Known: {', '.join(options)}.")
    return options[name]


def listing(items: Iterable[object], limit: int = 10) -> str:
    """Joins items for a message, cutting a long list short."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
