"""``--scoring``, uneven classes, thresholds and importances. scikit-learn gives the expected values."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics, svm
from sklearn.datasets import dump_svmlight_file, load_iris
from sklearn.inspection import permutation_importance
from sklearn.model_selection import StratifiedKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from table_files import write_table

import widemargin

RNG = np.random.default_rng(0)
X = RNG.normal(size=(800, 3))
RISK = X[:, 0] + 0.9 * RNG.normal(size=800)
# The rare class sorts first, so it is not the one that a decision value stands for.
Y = np.where(RISK > np.quantile(RISK, 0.95), "fraud", "honest")
RARE = Y == "fraud"
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
IRIS = load_iris()


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("claims.csv", [*"abc", "kind"], *X.T, Y)
    write_table("risks.csv", [*"abc", "risk"], *X.T, RISK)
    write_table("iris.csv", [*"ab", "species"], *IRIS.data.T[:2], IRIS.target)


def reference(**arguments):
    return make_pipeline(StandardScaler(), svm.SVC(**arguments))


@pytest.mark.slow
def test_class_weights_are_tuned_to_find_the_rare_class(run):
    result = run("train claims.csv --tune --class-weight balanced --json")
    report = result.json()
    assert report["scoring"] == report["search_scoring"] == "balanced_accuracy"
    assert report["cv_recall"] > 0.7
    assert report["cv_balanced_accuracy"] > 0.75
    assert "no better" not in result.err


def test_uneven_classes_get_the_rare_one_s_figures(run):
    predicted = cross_val_predict(reference(class_weight="balanced"), X, Y, cv=FOLDS) == "fraud"
    out = run("train claims.csv --class-weight balanced").out
    assert f"balanced accuracy {metrics.balanced_accuracy_score(RARE, predicted):.2%}" in out
    assert f'class "fraud": recall {metrics.recall_score(RARE, predicted):.2%}' in out
    assert f"precision {metrics.precision_score(RARE, predicted):.2%}" in out
    assert 'always answering "honest" has accuracy 95.00%' in out
    assert "recall" not in run("train iris.csv").out


def test_a_model_that_only_answers_the_commonest_class_is_called_so(run):
    results = [run("train claims.csv -C 0.01 --model m"), run("evaluate m claims.csv")]
    for result in results:
        assert 'no better than always answering "honest"' in result.out
        assert "--class-weight balanced or --threshold tune" in result.err
    assert "commonest class: svc" in run("compare claims.csv --learner svc").err
    write_table("noise.csv", [*"bc", "kind"], *X.T[1:], Y)
    assert not run("train noise.csv --class-weight balanced --json").json()["cv_beats_baseline"]


@pytest.mark.parametrize(
    ("name", "measure"),
    [
        ("accuracy", metrics.accuracy_score),
        ("Balanced-Accuracy", metrics.balanced_accuracy_score),
        ("f1", metrics.f1_score),
        ("f1_macro", partial(metrics.f1_score, average="macro")),
        ("f1_micro", partial(metrics.f1_score, average="micro")),
        ("roc_auc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
    ],
)
def test_the_scores_of_two_classes(run, name, measure):
    report = run(
        f"train claims.csv --class-weight balanced --model m --test claims.csv --scoring {name} --json"
    )
    model = widemargin.load("m")
    found = -model.decision_function(X) if name[-3:] in ("auc", "ion") else model.predict(X) == "fraud"
    assert report.json()["test_score"] == pytest.approx(measure(RARE, found))
    assert (
        run(f"evaluate m claims.csv --scoring {name} --json").json()["test_score"]
        == report.json()["test_score"]
    )


def test_positive_names_the_class_of_f1(run):
    run("train claims.csv --class-weight balanced --model m --folds 0")
    expected = metrics.f1_score(Y, widemargin.load("m").predict(X), pos_label="honest")
    report = run("evaluate m claims.csv --scoring f1 --positive honest --json").json()
    assert report["test_f1"] == pytest.approx(expected)


def test_the_scores_of_more_classes(run):
    run("train iris.csv --probability --model m --folds 0")
    model, points, y = widemargin.load("m"), IRIS.data[:, :2], IRIS.target
    expected = {
        "f1": metrics.f1_score(y, model.predict(points), average="macro"),
        "roc_auc": metrics.roc_auc_score(y, model.predict_proba(points), multi_class="ovr"),
        "average_precision": metrics.average_precision_score(y, model.predict_proba(points)),
    }
    for name, value in expected.items():
        assert run(f"evaluate m iris.csv --scoring {name} --json").json()["test_score"] == pytest.approx(
            value
        )


def test_a_ranking_is_averaged_over_the_folds(run):
    expected = cross_val_score(reference(class_weight="balanced"), X, Y, cv=FOLDS, scoring="roc_auc").mean()
    results = run("compare claims.csv --class-weight balanced --scoring roc_auc --json").json()["results"]
    scores = {result["learner"]: result["cv_roc_auc"] for result in results}
    assert scores["svc"] == pytest.approx(expected, abs=1e-3)
    assert list(scores.values()) == sorted(scores.values(), reverse=True)


def test_the_least_error_comes_first(run):
    results = run("compare risks.csv --scoring neg_mean_absolute_error --json").json()["results"]
    errors = [result["cv_score"] for result in results]
    assert errors == sorted(result["cv_mae"] for result in results)


def as_flags(settings):
    return " ".join(f"--set {name}={value}" for name, value in settings.items())


@pytest.mark.parametrize("learner", ["svc", "linear-svc", "logistic"])
@pytest.mark.parametrize(
    ("data", "name"), [("claims", "average_precision"), ("iris", "roc_auc"), ("iris", "f1")]
)
@pytest.mark.slow
def test_the_search_goes_by_the_score(run, learner, data, name):
    command = f"train {data}.csv --learner {learner} --folds 3 --scoring {name} --json"
    report = run(f"{command} --tune").json()
    fixed = run(f"{command} {as_flags(report['best_parameters'])}").json()
    assert report["best_score"] == pytest.approx(fixed["cv_score"], abs=0.03)


@pytest.mark.parametrize("learner", ["svr", "linear-svr"])
@pytest.mark.slow
def test_the_search_includes_epsilon(run, learner):
    write_table("few.csv", [*"abc", "risk"], *X[:150].T, RISK[:150])
    command = f"train few.csv --learner {learner} --tune --folds 3 --scoring rmse --json"
    report = run(f"{command} --plot-search s.svg").json()
    assert report["parameters"]["epsilon"] == report["best_parameters"]["epsilon"]
    fixed = run(f"{command.replace('--tune', '')} {as_flags(report['best_parameters'])}").json()
    assert report["best_score"] == pytest.approx(fixed["cv_rmse"], rel=0.03)
    assert run(f"{command} --epsilon 0.25").json()["parameters"]["epsilon"] == 0.25


@pytest.mark.filterwarnings("default")
def test_the_search_s_advice_names_flags(run, monkeypatch):
    monkeypatch.setattr("widemargin.estimators.search.adaptive._MOST_VALUES_PAST_EDGE", 0)
    x = np.linspace(0, 1, 200)
    write_table("waves.csv", "xy", x, np.sin(30 * x))
    assert "Try a larger --gamma." in run("train waves.csv --tune --folds 3 --epsilon 0.1 -C 3").err
    assert "a larger --tol, or --set max_iter=N" in run("train iris.csv --tune --set max_iter=3").err


@pytest.mark.parametrize(
    "flags", ["", "--probability", "--learner logistic", "--learner linear-svc --probability"]
)
def test_a_tuned_threshold_finds_the_rare_class_and_is_kept(run, flags):
    report = run(f"train claims.csv --threshold tune --model m --json {flags}").json()
    model = widemargin.load("m")
    by_probability = report["threshold_on"] == "probability"
    scores = model.predict_proba(X)[:, 0] if by_probability else -model.decision_function(X)
    expected = np.where(scores >= report["threshold"], "fraud", "honest")
    assert by_probability == bool(flags)
    assert report["cv_recall"] > 0.2
    assert run("predict m claims.csv").lines == model.predict(X).tolist() == expected.tolist()
    assert run("evaluate m claims.csv --json").json()["test_accuracy"] == pytest.approx(
        np.mean(expected == Y)
    )
    assert run("inspect m --json").json()["threshold"] == report["threshold"]


@pytest.mark.parametrize("name", ["accuracy", "balanced_accuracy", "f1", "f1_macro"])
def test_no_other_threshold_is_better_on_held_out_scores(run, name):
    report = run(f"train claims.csv --learner logistic --threshold tune --scoring {name} --json").json()
    model = make_pipeline(StandardScaler(), widemargin.LogisticClassifier())
    chances = cross_val_predict(model, X, Y, cv=FOLDS, method="predict_proba")[:, 0]
    measure = {"f1_macro": partial(metrics.f1_score, average="macro")}.get(name) or getattr(
        metrics, f"{name}_score"
    )
    best = max(measure(RARE, chances >= cut) for cut in np.sort(chances[RARE]))
    assert measure(RARE, chances >= report["threshold"]) == pytest.approx(best)
    assert report["cv_score"] < best


def test_a_given_threshold_counts_in_the_folds_and_the_search(run):
    scores = -cross_val_predict(reference(), X, Y, cv=FOLDS, method="decision_function")
    report = run("train claims.csv --threshold -0.8 --json").json()
    assert report["cv_recall"] == metrics.recall_score(RARE, scores >= -0.8) > 0
    report = run("train claims.csv --learner least-squares --threshold -0.8 --tune --json").json()
    assert report["best_score"] == pytest.approx(report["cv_balanced_accuracy"], abs=0.01)


def test_the_other_commands_take_a_model_with_a_threshold(run):
    dump_svmlight_file(X, RARE, "narrow", zero_based=False)
    dump_svmlight_file(np.column_stack([X, np.full(800, 1e-6)]), RARE, "wide", zero_based=False)
    run("train narrow --threshold -0.8 --model m --folds 0")
    labels = run("predict m narrow").lines
    run("export m m.model --format libsvm")
    assert run("predict m.model narrow").lines == run("predict m wide").lines == labels
    run("compress m narrow small --n-components 100")
    assert run("inspect small --json").json()["threshold"] == -0.8
    for kind in ("boundary", "confusion", "roc", "precision-recall", "convergence"):
        run(f"plot m narrow --kind {kind} --output {kind}.svg")
        assert "<svg" in Path(f"{kind}.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize("flags", ["", "--tune --class-weight balanced", "--probability"])
def test_several_labels_a_row(run, flags):
    tags = (X + 0.3 * X[::-1] > [0, 0.5, 1]).astype(int)
    lines = [",".join(map(str, np.array([2, 5, 7])[row > 0])) for row in tags]
    Path("tags").write_text(
        "".join(f"{line} 1:{a} 2:{b} 3:{c}\n" for line, (a, b, c) in zip(lines, X, strict=True))
    )
    assert run(f"train tags --model m --json {flags}").json()["cv_f1_micro"] > 0.8
    model, report = widemargin.load("m"), run("evaluate m tags --scoring roc_auc --json").json()
    assert report["classes"] == run("inspect m --importance tags --json").json()["classes"] == [2, 5, 7]
    assert report["test_accuracy"] == pytest.approx(metrics.accuracy_score(tags, model.predict(X)))
    assert report["test_roc_auc"] == pytest.approx(metrics.roc_auc_score(tags, model.decision_function(X)))
    for mean in ("micro", "macro"):
        assert report[f"test_f1_{mean}"] == pytest.approx(
            metrics.f1_score(tags, model.predict(X), average=mean)
        )
    for command in ("train tags --learner svc", "plot m tags --output p.png", "train tags --positive 2"):
        assert "several" in run(command, fails=True).err


def test_importances_go_by_the_file_s_columns(run):
    colour = np.array(["red", "green", "blue"])[RNG.integers(3, size=800)]
    write_table(
        "t.csv", ["noise", "colour", "a", "y"], X[:, 1], colour, X[:, 0], X[:, 0] + 3.5 * (colour == "red")
    )
    run("train t.csv --model m --folds 0")
    found = run("inspect m --importance t.csv --scoring mae --json").json()["importances"]
    assert [entry["column"] for entry in found] == ["colour", "a", "noise"]
    rows = widemargin.io.read_data("t.csv")
    expected = permutation_importance(
        widemargin.load("m"), rows.X, rows.y, scoring="neg_mean_absolute_error", random_state=0
    ).importances_mean
    np.testing.assert_allclose([entry["importance"] for entry in found], expected[[1, 2, 0]], atol=0.06)


def test_sparse_rows_have_the_importances_of_dense_ones(run):
    points = X * (abs(X) > 0.5)
    dump_svmlight_file(points, RARE, "sparse", zero_based=False)
    np.savez("dense.npz", X=points, y=RARE.astype(int))
    run("train sparse --class-weight balanced --model m --folds 0")
    first, second = (run(f"inspect m --importance {name} --json").json() for name in ("sparse", "dense.npz"))
    assert first == second
    assert first["importances"][0]["column"] == 1
    assert first["importances"][0]["importance"] > 0.2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train claims.csv --scoring f2", "Choose from accuracy"),
        ("train claims.csv --scoring rmse", "not for a classifier"),
        ("compare risks.csv --scoring f1", "not for a regressor"),
        ("train claims.csv --positive yes", '"fraud", "honest", not "yes"'),
        ("train iris.csv --threshold 0.5", "two classes, and the label has 3"),
        ("train risks.csv --threshold tune", "is a quantity"),
        ("train claims.csv --threshold high", 'a number or "tune"'),
        ("train claims.csv --threshold nan", 'a number or "tune"'),
        ("train claims.csv --probability --threshold 30", "between 0 and 1"),
        ("train claims.csv --threshold tune --folds 0", "--folds of at least 2"),
        ("train claims.csv --learner one-class --threshold 0", "--nu"),
        ("train claims.csv --learner one-class --label kind --scoring f1", "needs --test"),
        ("inspect m --scoring f1", "--importance"),
    ],
)
def test_a_mistake_is_named_before_any_work(run, command, message):
    result = run(command, fails=True)
    assert message in result.err
    assert not result.out


def test_a_quantile_is_tuned_and_scored_by_its_pinball_loss(run):
    write_table("few.csv", [*"abc", "risk"], *X[:100].T, RISK[:100])
    flags = "--learner quantile-svr --quantile 0.9 --test risks.csv --model high.wm --json"
    report = run(f"train few.csv --tune --gamma 0.05 {flags}").json()
    predicted = widemargin.load("high.wm").predict(X)
    assert report["scoring"] == report["search_scoring"] == "pinball"
    assert report["test_pinball"] == pytest.approx(metrics.mean_pinball_loss(RISK, predicted, alpha=0.9))
    assert np.mean(predicted > RISK) == pytest.approx(0.9, abs=0.07)
    assert run("evaluate high.wm risks.csv --json").json()["test_pinball"] == report["test_pinball"]
    assert run(f"train few.csv --tune --gamma 0.05 --scoring r2 {flags}").json()["best_score"] < 0
