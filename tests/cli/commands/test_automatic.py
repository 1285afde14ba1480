"""The commands on a table, where no learner is named."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin
from widemargin.auto import training
from widemargin.auto.machines.estimators import AutoMachine
from widemargin.auto.observer import Observer
from widemargin.auto.plan import Plan
from widemargin.auto.study import Study
from widemargin.estimators.pipelines import automatic_of
from widemargin.io.tables import frames

RNG = np.random.default_rng(0)
ORDERS = pd.DataFrame(
    {
        "id": [f"A{k}" for k in range(200)],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(300, size=200), "D"),
        "amount": np.where(RNG.random(200) < 0.1, np.nan, RNG.lognormal(size=200).round(2)),
        "town": RNG.choice(["Oslo", "Hamar", None], 200),
        "shop": RNG.integers(20, size=200),
    }
)
COST = 2.0 * (ORDERS.amount > 1) + (ORDERS.town == "Oslo") + 0.1 * RNG.normal(size=200)


@pytest.fixture
def plain_learners():
    """Here a table gets what a user's does."""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ORDERS.assign(cost=COST).to_csv("cost.csv", index=False)
    orders = ORDERS.assign(dear=np.where(COST > 1.5, "yes", "no"))
    orders[:150].to_csv("orders.csv", index=False)
    orders[150:].to_csv("new.csv", index=False)
    Path("sparse").write_text("1 1:1\n-1 1:2\n")


@pytest.mark.parametrize(
    ("data", "choices", "learner"),
    [
        ("orders.csv", {}, "auto-svc"),
        ("cost.csv", {"group": "shop"}, "auto-svr"),
        (
            "orders.csv",
            {"settings": {"class_weight": "balanced", "n_jobs": 1, "probability": True}},
            "auto-svc",
        ),
        ("orders.csv", {"threshold": "tune"}, "auto-svc"),
        ("sparse", {"learner": "auto-svc"}, "auto-svc"),
        ("sparse", {}, "svc"),
        ("orders.csv", {"tune": True}, "svc"),
        ("orders.csv", {"scale": False}, "svc"),
        ("orders.csv", {"settings": {"kernel": "rbf"}}, "svc"),
        ("orders.csv", {"settings": {"probability": True}, "group": "shop"}, "svc"),
        ("cost.csv", {"settings": {"C": 1}}, "svr"),
    ],
)
def test_a_table_gets_an_automatic_learner_unless_a_setting_is_named(data, choices, learner):
    assert Study(data, Plan(**choices), Observer([].append, None)).learner.command == learner


@pytest.mark.parametrize("flags", ["--tune", "--no-scale", "-C 3", "--kernel linear"])
def test_an_automatic_learner_refuses_what_it_would_ignore(run, flags):
    assert "auto-svc" in run(f"train orders.csv --learner auto-svc {flags}", fails=True).err


@pytest.mark.parametrize("threshold", ["", "--threshold 0.4"])
def test_every_command_takes_the_model(run, threshold):
    report = run(f"train orders.csv --model m.wm --test new.csv --json {threshold}").json()
    assert (report["method"], report["converged"]) == ("learnt kernel", True)
    assert report["test_accuracy"] > 0.9
    assert next(iter(report["feature_importances"])) == "amount"
    assert run("inspect m.wm --json").json()["feature_importances"] == report["feature_importances"]
    assert run("evaluate m.wm new.csv --json").json()["test_accuracy"] == report["test_accuracy"]
    run("predict m.wm new.csv --probability --output answers.csv")
    expected = widemargin.load("m.wm").predict_proba(pd.read_csv("new.csv").iloc[:, ::-1])
    assert_allclose(pd.read_csv("answers.csv")[["no", "yes"]], expected, atol=1e-5)
    assert run("compress m.wm orders.csv small.wm --n-components 40 --json").json()["agreement"] > 0.95
    assert run("evaluate small.wm new.csv --json").json()["test_accuracy"] > 0.9
    assert "--learner" in run("export m.wm m.model --format libsvm", fails=True).err
    run("plot m.wm new.csv --output m.svg")
    assert "boundary" in Path("m.svg").read_text()
    run("plot m.wm --kind convergence --output fit.svg")
    assert "Convergence of LogisticClassifier" in Path("fit.svg").read_text()
    pytest.importorskip("onnx")
    run("export m.wm m.onnx --format onnx")
    assert Path("m.onnx").stat().st_size


def test_compare_ranks_the_automatic_learner_with_the_others(run):
    results = run("compare cost.csv --regression --folds 2 --json").json()["results"]
    assert (results[0]["learner"], results[0]["kernel"]) == ("auto-svr", "automatic")


@pytest.mark.parametrize(
    ("flags", "folds", "extent"), [("", 2, "2 of 5 folds\n"), ("--folds 2", 2, "2 folds")]
)
def test_the_score_is_of_whole_fits_that_never_saw_the_scored_rows(run, monkeypatch, flags, folds, extent):
    fit, predict, fitted, scored = AutoMachine.fit, AutoMachine.predict, [], []

    def noting_fit(self, X, y):
        fitted.append(set(X[:, 0]))
        return fit(self, X, y)

    def noting_predict(self, X):
        scored.append(set(X[:, 0]))
        return predict(self, X)

    monkeypatch.setattr(AutoMachine, "fit", noting_fit)
    monkeypatch.setattr(AutoMachine, "predict", noting_predict)
    monkeypatch.setattr(training, "_ENOUGH_HELD_OUT_ROWS", 15)
    np.savetxt("line.csv", RNG.normal(size=(50, 1)) * [1, 2], delimiter=",")
    assert f"over {extent}" in run(f"train line.csv {flags}").out
    assert len(fitted) == 1 + folds
    for training_rows, held_out in zip(fitted[1:], scored, strict=True):
        assert held_out == fitted[0] - training_rows


def test_a_fit_infers_the_schema_once(monkeypatch):
    calls, infer = [], frames.infer_schema
    monkeypatch.setattr(frames, "infer_schema", lambda *given: calls.append(given) or infer(*given))
    widemargin.AutoSVR().fit(ORDERS[:30], COST[:30])
    assert len(calls) == 1


def test_predict_adds_intervals_and_sets(run):
    run("train cost.csv --folds 0 --model cost.wm")
    run("predict cost.wm new.csv --coverage 0.8 --keep id --output cost.parquet")
    found, rows = pd.read_parquet("cost.parquet"), ORDERS[150:]
    assert list(found) == ["id", "cost", "low", "high"]
    assert_allclose(found[["low", "high"]], widemargin.load("cost.wm")[-1].predict_interval(rows, 0.8))
    run("train orders.csv --folds 0 --threshold 0.3 --model dear.wm")
    header, *lines = run("predict dear.wm new.csv --coverage 0.95 --probability --scores").lines
    assert header == "dear,no,yes,set_no,set_yes,score"
    sets = automatic_of(widemargin.load("dear.wm")).predict_set(rows, 0.95)
    assert [line.split(",")[3:5] for line in lines] == np.where(sets, "1", "0").tolist()


def test_a_coverage_goes_through_earlier_steps_and_past_unseen_features(run):
    X = np.random.default_rng(0).random((40, 120))
    model = make_pipeline(StandardScaler(), widemargin.AutoSVR()).fit(9 * X[:, :2], X[:, 0])
    widemargin.save(model, "scaled.wm")
    np.save("rows.npy", X[:, :2])
    found = np.loadtxt(run("predict scaled.wm rows.npy --coverage 0.5").lines[1:], delimiter=",")
    assert_allclose(found[:, 1:], model[-1].predict_interval(model[0].transform(X[:, :2]), 0.5))
    dump_svmlight_file(X, X.sum(axis=1), "wide", zero_based=False)
    Path("wider").write_text("0 1:0.5 130:1\n")
    run("train wide --learner auto-svr --folds 0 --model wide.wm")
    value, low, high = map(float, run("predict wide.wm wider --coverage 0.9").lines[1].split(","))
    assert low < value < high


def test_a_coverage_needs_a_share_and_an_automatic_learner(run):
    run("train orders.csv --learner svc --folds 0 --model plain.wm")
    assert "--learner auto-svc" in run("predict plain.wm new.csv --coverage 0.9", fails=True).err
    for share in "0", "90", "nan":
        assert "between 0 and 1" in run(f"predict plain.wm new.csv --coverage {share}", fails=True).err
