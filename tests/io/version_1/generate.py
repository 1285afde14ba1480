"""Made the files beside it, from synthetic data. They stand for models that users have saved, so once
version 1 is released they must not be made again."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin.kernels import Gaussian, Linear

if __name__ == "__main__":
    y = np.arange(18) % 3
    X = np.random.default_rng(1).standard_normal((18, 2)).round(2) + y[:, None]
    table = np.column_stack([X.astype(object), np.array(["red", "blue"], object)[y % 2]])
    names = np.array(["ash", "elm", "oak"])[y]
    folder = Path(__file__).parent
    rows = [["tree", "height", "girth", "colour"], *np.column_stack([names, table]).tolist()]
    (folder / "table.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    train = [
        sys.executable,
        "-m",
        "widemargin",
        "train",
        "table.csv",
        "--label",
        "tree",
        "--model",
        "table.wm",
    ]
    subprocess.run(train, cwd=folder, check=True)
    cases = {
        "svc": (wm.SVC(probability=True, random_state=0).fit(X, names), X),
        "table": (wm.load(folder / "table.wm"), table),
        "linear": (make_pipeline(StandardScaler(), wm.LinearSVC()).fit(X, y), X),
        "svr": (wm.SVR(kernel=Gaussian(0.5) + 0.1 * Linear()).fit(sparse.csr_array(X), y), X),
    }
    records = {}
    for name, (model, points) in cases.items():
        wm.save(model, folder / f"{name}.wm")
        methods = [
            method for method in ("predict", "decision_function", "predict_proba") if hasattr(model, method)
        ]
        results = {method: getattr(model, method)(points[:3]).ravel().tolist() for method in methods}
        records[name] = {"X": points[:3].tolist(), "results": results}
    (folder / "expected.json").write_text(json.dumps(records, indent=1) + "\n")
