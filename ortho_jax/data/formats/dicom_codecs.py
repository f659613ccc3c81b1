"""A pydicom decoding plugin for the JPEG family, built on imagecodecs.

It covers 12-bit and lossless JPEG, JPEG-LS, JPEG 2000 and HTJ2K. Unlike GDCM, it raises an error on a
damaged stream and does not end the process.
"""

from typing import Any

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder

_LABEL = "ortho_jax"
_LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_CODECS = {
    **dict.fromkeys([uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1], "jpeg8"),
    **dict.fromkeys([uid.JPEGLSLossless, uid.JPEGLSNearLossless], "jpegls"),
    **dict.fromkeys(
        [uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K], "jpeg2k"
    ),
}
DECODER_DEPENDENCIES = dict.fromkeys(_CODECS, ("imagecodecs",))


def plugin_for(syntax: str, bits_stored: int) -> str:
    """Returns the pydicom plugin to decode with, so that pixels do not depend on what else is installed."""
    if syntax in _LOSSY_JPEG and bits_stored <= 8:
        return "pillow"
    if syntax == uid.RLELossless:
        return "pydicom"
    return _LABEL if syntax in _CODECS else ""


def is_available(syntax: str) -> bool:
    """Tells pydicom whether this plugin decodes a transfer syntax."""
    return syntax in _CODECS


def decode_frame(stream: bytes, runner: Any) -> bytearray:
    """Returns one frame's samples, and tells pydicom's runner how they are laid out."""
    codec = _CODECS[runner.transfer_syntax]
    # JPEG's colours are left as stored, for pydicom to convert as the header says.
    as_stored = (
        {"colorspace": "RGB", "outcolorspace": "RGB"} if codec == "jpeg8" and runner.samples_per_pixel > 1 else {}
    )
    pixels = getattr(imagecodecs, f"{codec}_decode")(stream, **as_stored)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", int(pixels.shape[-1] != runner.samples_per_pixel))
    if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # JPEG 2000 undoes these itself.
        runner.set_option("photometric_interpretation", "RGB")
    return bytearray(np.ascontiguousarray(pixels).data)


for _syntax in _CODECS:
    get_decoder(_syntax).add_plugin(_LABEL, (__name__, decode_frame.__name__))
