"""PNG, JPEG and the other formats that Pillow opens."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ortho_jax.data.formats.scan import Format, Scan, check_size
from ortho_jax.errors import InputError

_PNG, _JPEG = b"\x89PNG", b"\xff\xd8\xff"
# Places in a PNG's header.
_PNG_SIZE = slice(16, 24)
_PNG_BIT_DEPTH, _PNG_DEPTH_AND_COLOURS = slice(24, 25), slice(24, 26)
_PNG_SECOND_CHUNK = slice(37, 41)


def read(path: Path) -> Scan:
    """Reads a picture, upright as a viewer shows it and without its alpha."""
    return decode(path.read_bytes())


def decode(content: bytes) -> Scan:
    """Reads a picture from the bytes of its file."""
    if content.startswith(_PNG) and (content[_PNG_BIT_DEPTH] == b"\x10" or _is_plain_png(content)):
        return _png(content)
    try:
        image = Image.open(io.BytesIO(content))
    except UnidentifiedImageError as error:
        raise InputError("not an image in a known format") from error
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # MPO adds a preview.
    check_size((count, *image.size))
    frames = []
    for index in range(count):
        image.seek(index)
        frames.append(_frame_pixels(image))
    full_size = [frame for frame in frames if frame.shape[:2] == frames[0].shape[:2]]
    pixels = full_size[0][None] if len(full_size) == 1 else np.stack(np.broadcast_arrays(*full_size))
    return Scan(pixels, facts={"file type": str(image.format)})


def _frame_pixels(image: Image.Image) -> np.ndarray:
    frame = ImageOps.exif_transpose(image)
    if frame.mode in ("RGBA", "LA") and _drawn_in_alpha(frame):
        frame = frame.getchannel("A")
    if frame.mode not in ("L", "RGB", "F") and not frame.mode.startswith("I"):
        frame = frame.convert("RGBA" if frame.mode == "P" else "RGB")
    return np.atleast_3d(np.asarray(frame))[..., :3]


def _drawn_in_alpha(image: Image.Image) -> bool:
    """Tells whether only the alpha channel varies, which is how painting tools save masks."""
    *colours, alpha = (np.ptp(extremes) for extremes in image.getextrema())
    return bool(alpha) and not any(colours)


def _is_plain_png(content: bytes) -> bool:
    """Tells whether a PNG holds 8-bit grey or RGB pixels and nothing else, such as an orientation or frames."""
    plain_pixels = content[_PNG_DEPTH_AND_COLOURS] in (b"\x08\x00", b"\x08\x02")
    return plain_pixels and content[_PNG_SECOND_CHUNK] == b"IDAT" and b"eXIf" not in content


def _png(content: bytes) -> Scan:
    """Reads a PNG without Pillow, which would cut 16-bit colours to 8 bits and is slower."""
    import imagecodecs

    check_size(np.frombuffer(content[_PNG_SIZE], ">u4").tolist())
    pixels = np.atleast_3d(imagecodecs.png_decode(content))
    channels = 3 if pixels.shape[-1] > 2 else 1
    return Scan(pixels[None, ..., :channels], facts={"file type": "PNG"})


FORMAT = Format(
    "picture",
    (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".jp2", ".pgm", ".ppm"),
    read,
    recognises=lambda start: start.startswith((_PNG, _JPEG)),
)
