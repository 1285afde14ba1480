"""Made the files beside it, from synthetic data. They stand for models that users have saved, so once
version 1 is released they must not be made again."""

import json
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
    cases = {
        "svc": (wm.SVC(probability=True, random_state=0).fit(X, names), X),
        "table": (make_pipeline(wm.io.Preprocessor(), wm.NuSVC()).fit(table, names), table),
        "linear": (make_pipeline(StandardScaler(), wm.LinearSVC()).fit(X, y), X),
        "svr": (wm.SVR(kernel=Gaussian(0.5) + 0.1 * Linear()).fit(sparse.csr_array(X), y), X),
    }
    folder, records = Path(__file__).parent, {}
    for name, (model, points) in cases.items():
        wm.save(model, folder / f"{name}.wm")
        methods = [
            method for method in ("predict", "decision_function", "predict_proba") if hasattr(model, method)
        ]
        results = {method: getattr(model, method)(points[:3]).ravel().tolist() for method in methods}
        records[name] = {"X": points[:3].tolist(), "results": results}
    (folder / "expected.json").write_text(json.dumps(records, indent=1) + "\n")
