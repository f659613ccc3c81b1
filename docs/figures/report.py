"""Makes report.png: the top of the report on invented scans. It needs Chromium on the PATH."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage, special

from ortho_jax.cli import main


def scan(malignant, rng):
    """Returns a nodule on a mottled ground. A malignant one tends to have a more ragged edge."""
    rows, columns = np.mgrid[:64, :64] - rng.uniform(26, 38, (2, 1, 1))
    raggedness = max(0, rng.normal(0.2 if malignant else 0.07, 0.06))
    angle = np.arctan2(rows, columns)
    edge = rng.uniform(9, 15) * (1 + raggedness * np.sin(rng.integers(5, 10) * angle + rng.uniform(0, 7)))
    ground = 0.3 + 0.5 * ndimage.gaussian_filter(rng.normal(size=(64, 64)), 2)
    image = ground + 0.4 * special.expit(edge - np.hypot(rows, columns)) + rng.normal(0, 0.02, (64, 64))
    return (255 * image.clip(0, 1)).astype(np.uint8)


with tempfile.TemporaryDirectory() as scratch:
    data, generator, lines = Path(scratch, "invented_nodules"), np.random.default_rng(0), ["path,label,patient"]
    data.mkdir()
    for index in range(240):
        label = "malignant" if index >= 150 else "benign"
        Image.fromarray(scan(label == "malignant", generator)).save(data / f"{index}.png")
        lines.append(f"{index}.png,{label},P{index // 2}")
    (data / "labels.csv").write_text("\n".join(lines))
    assert main(["transfer", f"--data={data}", "--positive=malignant", f"--workdir={scratch}/run"]) == 0
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={scratch}/browser", "--hide-scrollbars"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    screenshot = ["--window-size=1060,900", f"--screenshot={scratch}/top.png", f"file://{scratch}/run/report.html"]
    subprocess.run(["chromium", *flags, *screenshot], check=True, capture_output=True)
    top = Image.open(f"{scratch}/top.png").convert("RGB").crop((0, 0, 1060, 730))
    top.quantize(128, Image.Quantize.MAXCOVERAGE).save(Path(__file__).with_suffix(".png"), optimize=True)
