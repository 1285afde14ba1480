"""Made compact.wm, which stands for a model that a user has saved, and so must not be made again."""

import json
from importlib import import_module
from pathlib import Path

import numpy as np

import widemargin as wm

if __name__ == "__main__":
    import_module("widemargin.problems.fitting.training")._SMALL_TABLE = 0  # for a sparse table
    y = np.arange(80) % 8
    X = (np.random.default_rng(1).standard_normal((80, 2)) + 2 * y[:, None]).astype(np.float32)
    model, folder = wm.SVC(C=10, gamma=0.02).fit(X, y), Path(__file__).parent
    wm.save(model, folder / "compact.wm")
    record = {"X": X[:3].tolist(), "scores": model.decision_function(X[:3]).tolist()}
    (folder / "compact.json").write_text(json.dumps(record) + "\n")
