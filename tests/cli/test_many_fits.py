"""``--folds loo`` and ``--permutations``."""

import numpy as np
import pytest
from samples import clusters
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from table_files import write_table

from widemargin import SVC
from widemargin.auto.study import Study

X, Y = clusters(40, 3, 2, apart=0.8)
PATIENT = np.arange(40) // 4


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dump_svmlight_file(X, Y, "text", zero_based=False)
    write_table("table.csv", [*"abc", "patient", "ill"], *X.T, PATIENT, Y)
    write_table("noise.csv", [*"abc", "patient", "ill"], *X.T, PATIENT, PATIENT % 2)


@pytest.mark.parametrize(
    ("words", "model", "cv"),
    [
        ("text", SVC(), LeaveOneOut()),
        ("table.csv --ignore patient", make_pipeline(StandardScaler(), SVC()), LeaveOneOut()),
        ("table.csv --group patient", make_pipeline(StandardScaler(), SVC()), LeaveOneGroupOut()),
    ],
    ids=range(3),
)
def test_leave_one_out_pools_the_scores_of_refits(run, words, model, cv):
    found = run(f"train {words} --learner svc --folds loo --scoring roc_auc --json").json()
    splits = list(cv.split(X, Y, PATIENT if "group" in words else None))
    scores = cross_val_predict(model, X, Y, cv=splits, method="decision_function")
    assert found["folds"] == len(splits)
    assert found["cv_roc_auc"] == pytest.approx(roc_auc_score(Y, scores))
    assert found["cv_accuracy"] == pytest.approx(np.mean((scores > 0) == Y))


def test_real_labels_beat_every_shuffle(run):
    line = "Permutation test  p = 0.05: 0 of 19 shuffles of the labels scored as well"
    assert line in run("train text --permutations 19").lines


@pytest.mark.parametrize(
    "flags", ["--group patient", "--learner svr --scoring mae", "--threshold 0.3 --folds 3"]
)
def test_shared_shuffles_score_as_refits_do(run, monkeypatch, flags):
    command = f"train noise.csv -C 1 --tol 1e-7 --permutations 12 --json {flags}"
    with monkeypatch.context() as patch:
        patch.setattr("widemargin.auto.permutations.copy", None)  # which only refits need
        found = run(command).json()
    monkeypatch.setattr(Study, "shared_predictions", lambda *_: [])
    assert found["permutations"] == 12
    assert 1 / 13 < found["p_value"] == run(command).json()["p_value"]


@pytest.mark.parametrize("name", ["table.csv", "noise.csv"])
def test_shuffles_keep_to_the_groups(run, monkeypatch, name):
    seen = []
    monkeypatch.setattr(Study, "shared_predictions", lambda self, model, orders: seen.extend(orders))
    run(f"train {name} --learner svc --group patient --folds loo --permutations 3")
    assert len(seen) == 3
    for sources in PATIENT[seen].reshape(3, 10, 4):
        assert (sources == sources[:, :1]).all()
        assert (sources[:, 0] == np.arange(10)).all() == (name == "table.csv")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--folds all", "at least 2, or loo"),
        ("--folds 2.5", "at least 2, or loo"),
        ("--folds loo --tune", "--folds loo scores one setting"),
        ("--permutations 5 --time patient", "cannot go with --time"),
        ("--permutations 5 --folds 0", "needs labels and cross-validation"),
    ],
)
def test_flags_that_cannot_work_are_refused(run, flags, cause):
    assert cause in run(f"train table.csv {flags}", fails=True).err
