"""Writes api.md from the docstrings of the public names: python docs/build_api.py"""

import collections
import dataclasses
import importlib
import inspect
import re
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
PACKAGES = ["", ".models", ".backbones", ".data", ".scoring", ".training", ".transfer", ".analysis", ".studies"]
OPENING = """# API reference

```py
import ortho_jax
from ortho_jax.transfer import FeatureExtractor

help(ortho_jax.orthogonal_penalty)  # The same text as below.
```

Import each name from the package under whose heading it stands. `python docs/build_api.py` writes this page from \
the docstrings.
"""


def call(name, function):
    """Returns how the function is called, without annotations, which differ between versions of our libraries."""
    signature = inspect.signature(function)
    hidden = ("self", "parent", "name") if dataclasses.is_dataclass(function) else ("self",)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name not in hidden or (parameter.default is parameter.empty and parameter.name != "self")
    ]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return name + re.sub(r"<class '(?:\w+\.)*(\w+)'>", r"\1", text)


def as_markdown(docstring):
    """Turns a docstring's sections into lists, and its examples into code blocks."""
    blocks = []
    for paragraph in docstring.split("\n\n"):
        title, _, body = paragraph.partition(":\n")
        if paragraph.startswith(">>>"):
            blocks.append(f"```pycon\n{paragraph}\n```")
        elif title in ("Args", "Attributes", "Returns", "Raises"):
            items = re.sub(r"\n {4,}", " ", body)
            items = re.sub(r"^  ([\w*, ]+): ", r"- `\1`: ", items, flags=re.MULTILINE)
            blocks.append(f"*{title}*\n\n{re.sub(r'(?m)^ +', '', items)}")
        else:
            blocks.append(" ".join(paragraph.split()))
    return "\n\n".join(blocks)


def entry(name, value):
    """Returns the section for one public name."""
    if isinstance(value, dict):
        return f"### {name}\n\nBy name: {', '.join(f'`{key}`' for key in value)}."
    parts = [f"### {name}"]
    if not (inspect.isclass(value) and issubclass(value, Exception)):
        parts.append(f"`{call(name, value)}`")
    parts.append(as_markdown(inspect.getdoc(value)))
    own_classes = [base for base in getattr(value, "__mro__", ()) if base.__module__.startswith("ortho_jax")]
    members = collections.ChainMap(*map(vars, own_classes)).items()
    methods = [
        f"- `{call(key, member) if inspect.isfunction(member) else key}`: {inspect.getdoc(member).splitlines()[0]}"
        for key, member in members
        if not key.startswith("_") and (inspect.isfunction(member) or isinstance(member, property)) and member.__doc__
        if not (key.startswith("set_") and key.endswith("_request"))  # scikit-learn adds these.
    ]
    return "\n\n".join([*parts, "*Members*", "\n".join(methods)] if methods else parts)


def page():
    """Returns the text of api.md."""
    sections = [OPENING.rstrip()]
    for suffix in PACKAGES:
        package = importlib.import_module(f"ortho_jax{suffix}")
        values = {name: getattr(package, name) for name in sorted(getattr(package, "__all__", ()))}
        entries = [entry(name, value) for name, value in values.items() if callable(value) or isinstance(value, dict)]
        if entries:
            sections += [f"## {package.__name__}", package.__doc__.splitlines()[0], *entries]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
