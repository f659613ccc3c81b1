"""The peer of the transfer and predict commands: the script that a user of timm and scikit-learn would write.

python timm_script.py fit LABELS.csv MODEL      prints the cross-validated balanced accuracy
python timm_script.py predict IMAGE MODEL       prints the probabilities
"""

import csv
import sys
from pathlib import Path

import joblib
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


@torch.inference_mode()
def features(paths):
    network = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=0)
    network = network.eval().to(memory_format=torch.channels_last)
    transform = timm.data.create_transform(224, interpolation="bicubic", crop_pct=1.0, crop_mode="squash")
    rows = []
    for start in range(0, len(paths), 10):
        batch = torch.stack([transform(Image.open(path).convert("RGB")) for path in paths[start : start + 10]])
        rows.append(network(batch.contiguous(memory_format=torch.channels_last)))
    return torch.cat(rows).numpy()


def fit(table, model_file):
    rows = list(csv.DictReader(table.read_text().splitlines()))
    values = features([table.parent / row["path"] for row in rows])
    labels, patients = [row["label"] for row in rows], [row["patient"] for row in rows]
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000))
    folds = StratifiedGroupKFold(10, shuffle=True, random_state=0)
    print(balanced_accuracy_score(labels, cross_val_predict(model, values, labels, groups=patients, cv=folds)))
    joblib.dump(model.fit(values, labels), model_file)


def predict(image, model_file):
    print(joblib.load(model_file).predict_proba(features([image])))


if __name__ == "__main__":
    {"fit": fit, "predict": predict}[sys.argv[1]](Path(sys.argv[2]), sys.argv[3])
