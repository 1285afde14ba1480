"""After training by group or in order of time, intervals and sets are for new groups and later rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import widemargin as wm
from widemargin.cli import main
from widemargin.estimators.pipelines import automatic_of


def visits(n_patients, each, seed):
    """Height and age tell the patients apart, and say nothing of a patient's own large effect."""
    rng, patient = np.random.default_rng(seed), np.arange(n_patients).repeat(each)
    height, age, effect = rng.normal(size=(3, n_patients))[:, patient]
    dose, noise = rng.normal(size=(2, len(patient)))
    columns = {"patient": patient, "height": height, "age": age, "dose": dose}
    return pd.DataFrame(columns | {"y": dose + effect + 0.2 * noise})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("flags", "cuts"),
    [
        ("--group patient", None),
        ("--time patient", None),
        ("--group patient", [-1, 0, 1]),
        ("--group patient --threshold tune", [0]),
    ],
)
def test_the_saved_model_covers_new_patients(flags, cuts):
    known, new = visits(40, 5, 0), visits(2000, 1, 1)
    if cuts:
        known, new = (each.assign(y=np.digitize(each.y, cuts)) for each in (known, new))
    known.to_csv("visits.csv", index=False)
    with pytest.raises(SystemExit) as stop:
        main(f"train visits.csv --folds 3 --model m.wm {flags}".split())
    assert not stop.value.code
    model = automatic_of(wm.load("m.wm"))
    if cuts:
        covered = model.predict_set(new)[np.arange(len(new)), new.y]
    else:
        covered = new.y.between(*model.predict_interval(new).T)
    assert 0.83 < covered.mean() < 0.98


def test_an_interval_is_a_quantile_of_the_errors_in_which_a_new_group_may_be_the_worst():
    (known := visits(4, 10, 2)).to_csv("visits.csv", index=False)
    model = wm.train("visits.csv", group="patient", folds="loo").model[-1]
    X, y = known[["height", "age", "dose"]], known.y
    errors = np.sort(abs(y - cross_val_predict(model, X, y, groups=known.patient, cv=LeaveOneGroupOut())))
    assert_allclose(np.ptp(model.predict_interval(X, 0.6), axis=1) / 2, errors[29], rtol=1e-3)
    with pytest.warns(UserWarning, match="0.9 takes 9 held-out groups, and this model has 4"):
        assert np.isinf(model.predict_interval(X, 0.9)).all()


@pytest.mark.parametrize("choices", [{"group": "patient", "folds": 0}, {"time": "patient", "test": "v.csv"}])
def test_without_cross_validation_a_coverage_is_refused(choices):
    (known := visits(10, 3, 3)).to_csv("v.csv", index=False)
    wm.save(wm.train("v.csv", **choices).model, "m.wm")
    with pytest.raises(ValueError, match=r"not cross-validated.*--folds 5"):
        wm.load("m.wm")[-1].predict_interval(known)
