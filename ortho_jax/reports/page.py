"""The blocks of a report, and the page that holds them. All text is escaped."""

import base64
import dataclasses
import importlib.resources
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ortho_jax import storage
from ortho_jax.data import pixels
from ortho_jax.reports import figures
from ortho_jax.text import aligned


@dataclasses.dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        return aligned([self.header, *self.rows])


@dataclasses.dataclass(frozen=True)
class Picture:
    uri: str
    caption: str


Block = str | Table | Picture | list[Picture]
Sections = Mapping[str, Sequence[Block]]


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def plot(figure: Figure, caption: str, path: Path | None = None) -> Picture:
    """A figure for the page, also saved as a vector file if `path` is given."""
    svg = figures.to_svg(figure)
    if path:
        storage.write_atomically(path, svg)
    return Picture(_data_uri("svg+xml", svg), caption)


def thumbnail(image: np.ndarray, caption: str) -> Picture:
    """From the pixels alone, so that no metadata of the file comes along."""
    buffer = io.BytesIO()
    Image.fromarray((pixels.resize(image, 144) * 255).round().astype(np.uint8)).save(buffer, "PNG")
    return Picture(_data_uri("png", buffer.getvalue()), caption)


def write_page(path: Path, title: str, sections: Sections) -> None:
    source = importlib.resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True)
    storage.write_atomically(path, template.render(title=title, sections=sections))
