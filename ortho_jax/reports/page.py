"""The blocks of a report, and the page that holds them. All text is escaped."""

import base64
import dataclasses
import importlib.resources
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ortho_jax import storage
from ortho_jax.data import pixels
from ortho_jax.text import aligned

if TYPE_CHECKING:  # Tables are also printed, by commands that should not wait for Matplotlib.
    from matplotlib.figure import Figure

_THUMBNAIL_SIZE = 144


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of text under a header. `str` aligns them for a terminal."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        return aligned([self.header, *self.rows])


@dataclasses.dataclass(frozen=True)
class Picture:
    """An image that the page holds as a data URI. A list of them is shown as a gallery of thumbnails."""

    uri: str
    caption: str


@dataclasses.dataclass(frozen=True)
class SideBySide:
    """Figures that share a row."""

    figures: Sequence[Picture]


@dataclasses.dataclass(frozen=True)
class Tiles:
    """Headline numbers, each as its name, its value and a line of detail."""

    tiles: Sequence[tuple[str, str, str]]


@dataclasses.dataclass(frozen=True)
class Alert:
    """A paragraph that the reader must not overlook."""

    alert: str

    def __str__(self) -> str:
        return f"Warning: {self.alert}"


Block = str | Table | Picture | list[Picture] | SideBySide | Tiles | Alert
Sections = Mapping[str, Sequence[Block]]


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def plot(figure: "Figure", caption: str, path: Path | None = None) -> Picture:
    """Returns a figure for the page, also saved as a vector file if `path` is given."""
    from ortho_jax.reports import figures

    svg = figures.to_svg(figure)
    if path:
        storage.write_atomically(path, svg)
    return Picture(_data_uri("svg+xml", svg), caption)


def thumbnail(image: np.ndarray, caption: str, heat: np.ndarray | None = None) -> Picture:
    """Returns a small picture, made from the pixels alone so that no metadata of the file comes along.

    A `heat` map with values from 0 to 1 is laid over it in colour.
    """
    shown = pixels.resize(image, _THUMBNAIL_SIZE)
    if heat is not None:
        enlarged = pixels.resize(heat[..., None].astype(np.float32), _THUMBNAIL_SIZE)[..., 0].clip(0, 1)
        opacity = 0.6 * enlarged[..., None]
        colours = np.stack([np.ones_like(enlarged), enlarged, np.zeros_like(enlarged)], axis=2)  # Red to yellow.
        shown = (1 - opacity) * 0.8 * shown.mean(2, keepdims=True) + opacity * colours
    buffer = io.BytesIO()
    Image.fromarray((shown * 255).round().astype(np.uint8)).save(buffer, "PNG", compress_level=3)
    return Picture(_data_uri("png", buffer.getvalue()), caption)


def write_page(path: Path, title: str, sections: Sections, subtitle: str = "") -> None:
    """Writes one self-contained HTML file. Empty sections are left out, and a heading may be ""."""
    import jinja2

    source = importlib.resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True)
    storage.write_atomically(path, template.render(title=title, subtitle=subtitle, sections=sections))
