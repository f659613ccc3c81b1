import csv

from ortho_jax.cli import main


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_analyze(backbones, scans, tmp_path):
    flags = [f"--backbone={path}" for path in backbones]
    assert main(["analyze", f"--data={scans}", *flags, "--layer=layer2", f"--workdir={tmp_path}"]) == 0
    layers = rows(tmp_path / "layers.csv")
    assert len(layers) == 2 * 21 and all(0 <= float(row["mean_similarity"]) <= 1 for row in layers)
    assert (tmp_path / "report.html").read_text().count("<img") == len(list((tmp_path / "figures").glob("*.svg"))) == 5
    assert main(["analyze", f"--data={scans}", flags[0], f"--workdir={tmp_path}", "--overwrite"]) == 0
    assert len(list((tmp_path / "figures").glob("*.svg"))) == 4


def test_a_function_is_analysed_without_its_kernels(scans, tmp_path):
    (tmp_path / "mine.py").write_text("def rows(images):\n    return images.mean((2, 3))\n")
    flags = [f"--backbone={tmp_path / 'mine.py'}:rows", "--image_size=6", f"--workdir={tmp_path / 'out'}"]
    assert main(["analyze", f"--data={scans}", *flags]) == 0
    (row,) = rows(tmp_path / "out" / "layers.csv")
    assert (row["backbone"], row["layer"], row["excess_penalty"]) == ("mine.py:rows", "features", "")
    assert float(row["mean_similarity"]) > 0.9  # Every row of an image is dark or bright with its class.
