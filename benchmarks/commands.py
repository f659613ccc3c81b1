"""Times whole commands beside a timm and scikit-learn script, and how each kind of work grows with its input."""

import csv
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
import pydicom
from harness import duration
from PIL import Image

from ortho_jax import data
from ortho_jax.reports.transfer import write_report
from ortho_jax.transfer import FeatureExtractor, evaluate
from ortho_jax.transfer.run import Settings, run_transfer

HERE = Path(__file__).resolve().parent
SAMPLES = ["brain_mri", "lung_ct", "breast_idc"]


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def ours(command, *flags, cache):
    arguments = [sys.executable, HERE.parent / "launch" / f"{command}.py", *flags]
    environment = os.environ | {"ORTHO_JAX_CACHE": str(cache), "JAX_PLATFORMS": "cpu"}  # As the script.
    return timed(lambda: subprocess.run(arguments, env=environment, capture_output=True, check=True))[0]


def script(*words):
    arguments = [sys.executable, HERE / "timm_script.py", *words]
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}  # Or it would ask the hub for newer weights.
    return timed(lambda: subprocess.run(arguments, env=environment, capture_output=True, check=True).stdout)


def against(our_seconds, their_seconds):
    mine, theirs = statistics.median(our_seconds), statistics.median(their_seconds)
    return f"{duration(mine)} against {duration(theirs)}, {theirs / mine:.2f}x"


def transfer_and_predict(flags, scratch):
    """Each sample is one round. Nothing is cached for `transfer` but the weights."""
    times = {name: ([], []) for name in ("transfer", "first predict", "later predict")}
    scores = []
    for name in SAMPLES:
        table, folder = flags.data_dir / name / "labels_200.csv", scratch / name
        image = table.parent / rows_of(table)[0]["path"]
        run, model = folder / "run", folder / "model.joblib"
        times["transfer"][0].append(ours("transfer", f"--data={table}", f"--workdir={run}", cache=folder))
        seconds, printed = script("fit", table, model)
        times["transfer"][1].append(seconds)
        metrics = json.loads((run / "results.json").read_text())["metrics"]
        scores.append((metrics["balanced_accuracy"], float(printed)))
        for kind in ("first predict", "later predict"):
            times[kind][0].append(ours("predict", f"--data={image}", f"--model={run}", cache=folder / "elsewhere"))
            times[kind][1].append(script("predict", image, model)[0])
    accuracies = "balanced accuracy {:.3f} against {:.3f}".format(*np.mean(scores, axis=0))
    return ["; ".join([*(f"{kind} {against(*pair)}" for kind, pair in times.items()), accuracies])]


def rows_of(table):
    return list(csv.DictReader(table.read_text().splitlines()))


def brain_table(count, flags, folder):
    """Writes a table of `count` brain images, and returns its path."""
    source = flags.data_dir.resolve() / "brain_mri"
    rows = np.random.default_rng(0).permutation(rows_of(source / "labels.csv"))[:count]
    lines = [f"{source / row['path']},{row['label']},{row['patient']}\n" for row in rows]
    (folder / "cases.csv").write_text("".join(["path,label,patient\n", *lines]))
    return folder / "cases.csv"


def on_brains(command, more, count, flags, folder):
    table = brain_table(count, flags, folder)
    return ours(command, f"--data={table}", f"--workdir={folder}/run", *more, cache=folder / "cache")


def dicom_series(count, flags, folder):
    """Previews series of 40 slices of 256 px."""
    rng = np.random.default_rng(0)
    for patient in range(count):
        series = folder / "scans" / "ab"[patient % 2] / f"patient{patient}"
        series.mkdir(parents=True)
        tags = {"SOPClassUID": pydicom.uid.MRImageStorage, "Modality": "MR", "PatientID": series.name}
        tags |= {"SeriesInstanceUID": pydicom.uid.generate_uid(), "PixelSpacing": [1, 1]}
        for position in range(40):
            dataset = pydicom.Dataset()
            dataset.update(tags | {"ImagePositionPatient": [0, 0, position], "InstanceNumber": position})
            dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
            dataset.set_pixel_data(rng.integers(0, 4096, (256, 256), np.uint16), "MONOCHROME2", 16)
            dataset.save_as(series / f"{position}.dcm", enforce_file_format=True)
    return ours("preview", f"--data={folder}/scans", f"--workdir={folder}/run", cache=folder / "cache")


def copy_search(count, flags, folder):
    """Reads smooth random pictures of 64 px, of which one in a hundred is another's mirror image."""
    rng = np.random.default_rng(0)
    for index in range(count):
        if index % 100 != 1:
            picture = Image.fromarray(rng.integers(0, 256, (12, 12), np.uint8)).resize((64, 64))
        path = folder / "ab"[index // 2 % 2] / f"{index}.png"
        path.parent.mkdir(exist_ok=True)
        picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        picture.save(path)
    seconds, cases = timed(lambda: data.read(folder))
    assert np.sum(cases.copies >= 0) == count // 50
    return seconds


def intervals(count, flags, folder):
    rng, labels = np.random.default_rng(0), np.arange(count) % 3
    evaluation = evaluate(rng.normal(size=(count, 5)) + labels[:, None] / 2, labels, np.arange(count) // 4)
    return timed(lambda: evaluation.intervals)[0]


def report(count, flags, folder):
    result = run_transfer(Settings(brain_table(count, flags, folder)), folder / "run")
    return timed(lambda: write_report(result, folder))[0]


def svm(count, flags, folder):
    cases = data.read(brain_table(count, flags, folder))
    features = FeatureExtractor(image_size=96, cache=True).transform(cases)
    np.savez(folder / "table.npz", features=features, labels=cases.labels, groups=cases.patients)
    return ours("transfer", f"--data={folder}/table.npz", "--recipe=svm", f"--workdir={folder}/run", cache=folder)


def growth(work, usual, flags, scratch):
    seconds = []
    for count in (usual, 10 * usual):
        (scratch / str(count)).mkdir()
        seconds.append(work(count, flags, scratch / str(count)))
    return [f"{duration(seconds[0])} for {usual:,}, {duration(seconds[1])} for {10 * usual:,}"]


def in_scratch(row, flags):
    with tempfile.TemporaryDirectory() as scratch:
        return row(flags, Path(scratch))


GROWING = {
    "transfer": (functools.partial(on_brains, "transfer", []), 200),
    "preview": (functools.partial(on_brains, "preview", []), 200),
    "analyze": (functools.partial(on_brains, "analyze", ["--backbone=timm/resnet18.a1_in1k"]), 200),
    "DICOM series": (dicom_series, 20),
    "reading with the copy search": (copy_search, 2000),
    "intervals": (intervals, 200),
    "report": (report, 200),
    "svm recipe": (svm, 200),
}
ROWS = {"transfer and predict beside the script": functools.partial(in_scratch, transfer_and_predict)}
for label, (work, usual) in GROWING.items():
    ROWS[f"growth: {label}"] = functools.partial(in_scratch, functools.partial(growth, work, usual))

if __name__ == "__main__":
    harness.main(ROWS, ["row", "result"], lambda parser: parser.add_argument("--data_dir", type=Path, required=True))
