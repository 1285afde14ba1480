"""Runs a graph in onnxruntime, and compares it with its model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_regressor

import widemargin as wm

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

RNG = np.random.default_rng(0)
Y = np.arange(80) % 4
X = RNG.standard_normal((80, 3)) + 0.5 * Y[:, None]
NEW = (2 * RNG.standard_normal((500, 3))).astype(np.float32)


def run(graph, points):
    """The outputs by name. A data frame gives each input its column."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    feed = {}
    for given in session.get_inputs():
        values = points if given.name == "X" else points[[given.name]]
        if given.type == "tensor(string)":
            feed[given.name] = np.where(pd.isna(values), "", np.asarray(values, str)).astype(object)
        else:
            feed[given.name] = np.asarray(values, given.type[7:-1].replace("float", "float32"))
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))


def assert_agrees(model, points=NEW, dtype=np.float32, tol=1e-6, **options):
    """In each of the model's methods."""
    graph = wm.io.to_onnx(model, dtype=dtype, probabilities=hasattr(model, "predict_proba"), **options)
    onnx.checker.check_model(graph, full_check=True)
    outputs = run(graph, points)
    points = points.astype(np.float64) if isinstance(points, np.ndarray) else points
    methods = {"prediction": "predict"}
    if not is_regressor(model):
        assert_array_equal(outputs.pop("label"), model.predict(points))
        methods = {"scores": "decision_function", "probabilities": "predict_proba"}
    assert list(outputs) == [name for name, method in methods.items() if hasattr(model, method)]
    for name, found in outputs.items():
        assert_allclose(found, getattr(model, methods[name])(points), rtol=tol, atol=tol)
    return graph
