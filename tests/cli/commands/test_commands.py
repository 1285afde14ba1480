"""train, predict, evaluate, compare, inspect, plot and export, run as a user runs them."""

import contextlib
import csv
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from kernel_cases import NAMED, counts
from kernel_cases import reference as matrix_of
from sklearn import svm
from sklearn.datasets import dump_svmlight_file, load_iris, make_moons
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from table_files import write_table

import widemargin
from widemargin.auto.learners import learners
from widemargin.fitting.dual import DualFitter
from widemargin.images import VirtualSupportVectors

IRIS = load_iris()
SPECIES = IRIS.target_names[IRIS.target]
COMMANDS = ["train", "predict", "evaluate", "compare", "inspect", "plot", "compress", "export"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("iris.csv", [*"abcd", "species"], *IRIS.data.T, SPECIES)
    write_table("petals.csv", [*"abc", "width"], *IRIS.data.T)
    X, y = make_moons(120, noise=0.25, random_state=0)
    dump_svmlight_file(X * [1, 100], y, "moons", zero_based=False)


def test_help_has_examples_and_loads_no_numerical_library():
    script = f"""
import sys
from widemargin.cli.commands import app
for command in [[], *([name] for name in {COMMANDS})]:
    app([*command, "--help"], standalone_mode=False)
assert not {{"sklearn", "scipy", "numpy", "matplotlib"}} & sys.modules.keys()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.count("Examples:") == 1 + len(COMMANDS)


def test_penguins_need_only_their_label(run, public_data):
    command = ["train", public_data / "tables" / "penguins.csv", "--label", "species"]
    report = run([*command, "--json"]).json()
    assert report["cv_accuracy"] > 0.97
    assert report["categories"]["island"] == ["Biscoe", "Dream", "Torgersen"]
    assert report["filled"]["sex"] == 11
    assert f"accuracy {report['cv_accuracy']:.2%}" in run(command).out


def test_a_table_gives_scikit_learn_s_scaled_model(run):
    out = run("train iris.csv --model m -C 2 --gamma 0.3").out
    assert 'column "species"' in out
    reference = make_pipeline(StandardScaler(), svm.SVC(C=2, gamma=0.3))
    accuracy = cross_val_score(
        reference, IRIS.data, SPECIES, cv=StratifiedKFold(5, shuffle=True, random_state=0)
    )
    assert f"accuracy {accuracy.mean():.2%}" in out

    expected = reference.fit(IRIS.data, SPECIES).predict(IRIS.data)
    write_table("new.csv", ["D", "c", "note", "b", "a"], *IRIS.data.T[:1:-1], SPECIES, *IRIS.data.T[1::-1])
    assert run("predict m new.csv").lines == expected.tolist()
    scores = run("evaluate m iris.csv --json").json()
    assert scores["test_error"] == np.mean(expected != SPECIES)
    assert np.trace(scores["confusion"]) == np.sum(expected == SPECIES)


def test_libsvm_text_is_scaled_only_if_asked(run):
    X, y = make_moons(120, noise=0.25, random_state=0)
    X *= [1, 100]
    for flag, reference in [("", svm.SVC()), ("--scale", make_pipeline(StandardScaler(), svm.SVC()))]:
        report = run(f"train moons --test moons --json {flag}").json()
        assert report["test_error"] == pytest.approx(1 - reference.fit(X, y).score(X, y))
        assert report["fit_seconds"] > 0
        assert "cv_error" not in report


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("learner", learners().values(), ids=learners())
def test_every_learner_goes_from_a_table_to_a_picture(run, learner):
    data, worst = {
        "classification": ("iris.csv", 0.2),
        "regression": ("petals.csv", 0.1),
        "novelty": ("petals.csv", 0.6),
    }[learner.task]
    report = run(f"train {data} --learner {learner.name} --model m --test {data} --json").json()
    assert report["learner"] == run("inspect m --json").json()["learner"] == learner.name
    assert report["test_error"] == run(f"evaluate m {data} --json").json()["test_error"] < worst
    assert len(run(f"predict m {data}").lines) == 150
    run(f"plot m {data} --output p.svg")
    assert "<svg" in Path("p.svg").read_text(encoding="utf-8")


def test_one_class_learns_without_the_label(run):
    report = run(
        "train iris.csv --learner one-class --label species --nu 0.2 --model m --test iris.csv --json"
    ).json()
    assert report["features"] == 4
    assert report["test_error"] == run("evaluate m iris.csv --json").json()["test_error"]
    assert (
        report["test_error"]
        == run("predict m iris.csv").lines.count("-1") / 150
        == pytest.approx(0.2, abs=0.03)
    )


def test_the_labels_choose_the_task(run):
    assert run("train petals.csv --json").json()["learner"] == "SVR"
    write_table("whole.csv", [*"abc", "width"], *IRIS.data.T[:3], (10 * IRIS.data[:, 3]).astype(int))
    assert run("train whole.csv --folds 0 --json").json()["learner"] == "SVC"
    write_table("prices.csv", [*"abc", "price"], *IRIS.data.T[:3], 1e6 * IRIS.data[:, 3])
    scores = [run(f"train {name}.csv --learner svr --json").json()["cv_r2"] for name in ("petals", "prices")]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)
    assert scores[0] > 0.9


@pytest.mark.parametrize(
    ("values", "rows", "task"),
    [
        (np.arange(101) * 100, 404, "regression"),
        (np.arange(1001), 3003, "regression"),
        (np.arange(30), 40, "regression"),
        (np.arange(30), 60, "classification"),
        (np.arange(100) * 100, 300, "classification"),
        (np.arange(120), 360, "classification"),
    ],
)
def test_whole_numbers_with_many_values_are_a_quantity(run, values, rows, task):
    y = np.resize(values, rows)
    write_table("t.csv", "xy", y + np.random.default_rng(0).random(rows), y)
    result = run("train t.csv --folds 0 --json")
    assert result.json()["task"] == task
    assert ("taken for a quantity" in result.err) == (task == "regression")
    if rows == 40:
        assert run("compare t.csv --json").json()["task"] == task
        assert run("train t.csv --learner svc --folds 0 --json").json()["task"] == "classification"


def test_a_class_with_one_row_does_not_stop_cross_validation(run):
    write_table("t.csv", "xy", range(8), "aaaaaaab")
    assert run("train t.csv --json").json()["cv_error"] == 1 / 8
    write_table("t.csv", "xy", range(2), "ab")
    assert "too few rows" in run("train t.csv --model m").err
    assert run("predict m t.csv").lines == ["a", "b"]


def test_a_formula_stays_text_in_a_csv(run):
    labels = ["=1+1", "@a, b", "-1", "two\nlines é"]
    write_table(
        "t.csv", "xy", np.repeat([0, 10, 20, 30], 10) + np.tile(np.arange(10) / 10, 4), np.repeat(labels, 10)
    )
    run("train t.csv --model m --probability --folds 0")
    safe = ["'=1+1", "'@a, b", "-1", "two\nlines é"]
    run("predict m t.csv --output out.csv")
    with open("out.csv", newline="", encoding="utf-8") as file:
        assert [row[0] for row in csv.reader(file)][::10] == safe
    header, *rows = csv.reader(io.StringIO(run("predict m t.csv --probability").out))
    assert sorted(header[1:]) == sorted(safe)
    chances = np.array([row[1:] for row in rows], dtype=float)
    np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-5)
    assert [header[1 + j] for j in chances.argmax(axis=1)] == [row[0] for row in rows]
    assert run("predict m t.csv").lines[::10] == [*labels[:3], "two\\nlines é"]


def test_a_model_saved_from_python_predicts_by_its_column_names(run):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(IRIS.data, columns=[*"abcd"])[[*"dba"]]
    model = widemargin.LinearSVC().fit(frame, SPECIES)
    widemargin.save(model, "m")
    assert run("predict m iris.csv").lines == model.predict(frame).tolist()
    assert run("evaluate m iris.csv --label species --json").json()["test_accuracy"] == pytest.approx(
        model.score(frame, SPECIES)
    )
    assert run("inspect m --json").json()["weights"]["d"] == max(model.coef_[:, 0], key=abs)


def test_weights_are_named_as_the_training_file_names_its_features(run):
    noise, signal = np.random.default_rng(0).normal(size=(2, 60))
    dump_svmlight_file(np.column_stack([signal, noise]), signal > 0, "from_zero", zero_based=True)
    rows = zip(np.where(signal > 0, "yes", "no"), signal, np.where(noise > 0, "red", "blue"), strict=True)
    Path("bare.csv").write_text("".join(f"{label},{x},{colour}\n" for label, x, colour in rows))
    cases = [("from_zero", "0", {"1"}), ("bare.csv --label 1", "2", {"3=blue", "3=red"})]
    for data, heaviest, others in cases:
        run(f"train {data} --learner linear-svc --model m --folds 0")
        first, *rest = run("inspect m --json").json()["weights"]
        assert (first, set(rest)) == (heaviest, others)


def test_the_commands_find_the_svm_inside_pipelines_and_wrappers(run):
    inner = make_pipeline(StandardScaler(), widemargin.SVC())
    model = make_pipeline("passthrough", VirtualSupportVectors(inner)).fit(IRIS.data, SPECIES)
    widemargin.save(model, "m")
    assert run("predict m iris.csv").lines == model.predict(IRIS.data).tolist()
    assert run("inspect m --json").json()["support_vectors"] == len(model[-1].estimator_[-1].support_)
    run("plot m --kind convergence --output p.svg")


def test_tuning_finds_what_a_grid_search_finds(run):
    report = run("train moons --learner linear-svc --tune --json").json()
    X, y = make_moons(120, noise=0.25, random_state=0)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(svm.LinearSVC(), {"C": 10.0 ** np.arange(-3, 3)}, cv=folds).fit(
        StandardScaler().fit_transform(X), y
    )
    assert report["best_score"] == pytest.approx(search.best_score_)
    assert report["parameters"]["C"] == search.best_params_["C"]


@pytest.mark.filterwarnings("ignore:.*edge")
@pytest.mark.parametrize(
    "flags", ["", "-C 3", "--gamma scale", "--kernel linear", "--learner nu-svc", "--learner svr"]
)
def test_tuning_keeps_what_is_given_and_draws_its_grid(run, flags):
    report = run(f"train moons --tune --folds 3 --plot-search s.png --model m --json {flags}").json()
    assert report["scale"] == "standard"
    assert report["best_score"] > 0.6
    chosen = widemargin.load("m")[-1].get_params()
    assert report["best_parameters"]["nu" if "nu" in flags else "C"] in (chosen.get("C"), chosen.get("nu"))
    assert flags != "-C 3" or chosen["C"] == 3
    assert Path("s.png").read_bytes().startswith(b"\x89PNG")


def test_tuning_rescues_svmguide1(run, public_data):
    data = public_data / "libsvm" / "svmguide1"
    assert run(["train", data, "--tune", "--test", f"{data}.t", "--json"]).json()["test_error"] <= 0.035


def test_compare_ranks_the_learners_by_train_s_own_figure(run):
    results = run("compare iris.csv --json").json()["results"]
    errors = {result["learner"]: result["cv_error"] for result in results}
    assert set(errors) == {
        each.command
        for each in learners().values()
        if each.task == "classification" and each.compared and not each.automatic
    }
    assert list(errors.values()) == sorted(errors.values())
    assert errors["logistic"] == run("train iris.csv --learner logistic --json").json()["cv_error"]
    assert "linear-svr" in run("compare petals.csv").out


def test_features_that_training_never_saw_count_as_in_libsvm(run):
    X, y = make_moons(120, noise=0.25, random_state=0)
    dump_svmlight_file(X, y, "narrow", zero_based=False)
    wide = np.column_stack([X, np.random.default_rng(0).normal(size=(120, 2))])
    dump_svmlight_file(wide, y, "wide", zero_based=False)
    expected = svm.SVR(gamma=1).fit(wide * [1, 1, 0, 0], y).predict(wide)
    report = run("train narrow --learner svr --gamma 1 --model m --test wide --json").json()
    np.testing.assert_allclose(np.array(run("predict m wide").lines, dtype=float), expected, atol=5e-3)
    assert report["test_mae"] == pytest.approx(abs(expected - y).mean(), abs=1e-3)


def test_an_onnx_export_scales_and_predicts_as_the_model_does(run):
    runtime = pytest.importorskip("onnxruntime")
    run("train iris.csv --model m --folds 0")
    run("export m m.onnx --format onnx")
    labels = runtime.InferenceSession("m.onnx").run(["label"], {"X": IRIS.data.astype(np.float32)})[0]
    assert labels.tolist() == run("predict m iris.csv").lines
    assert "train --probability" in run("export m m.onnx --format onnx --probabilities", fails=True).err
    assert "--format onnx" in run("export m m.model --format libsvm --float32", fails=True).err

    run("train iris.csv --model m --folds 0 --probability")
    run("export m m.onnx --format onnx --probabilities --float32")
    found = runtime.InferenceSession("m.onnx").run(["probabilities"], {"X": IRIS.data.astype(np.float32)})[0]
    np.testing.assert_allclose(found, widemargin.load("m").predict_proba(IRIS.data), atol=1e-4)


@pytest.mark.skipif(not shutil.which("svm-predict"), reason="needs LIBSVM's programs")
def test_libsvm_s_programs_apply_an_exported_model_and_its_scaling(run):
    run("train moons --scale --model m --folds 0")
    assert "--ranges" in run("export m m.model --format libsvm", fails=True).err
    run("export m m.model --format libsvm --ranges m.range")
    Path("scaled").write_bytes(subprocess.check_output(["svm-scale", "-r", "m.range", "moons"]))
    subprocess.check_output(["svm-predict", "scaled", "m.model", "out"])
    assert (
        Path("out").read_text().split() == run("predict m moons").lines == run("predict m.model scaled").lines
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train absent.csv", "absent.csv: No such file"),
        ("train iris.csv --label kind", 'no column "kind"'),
        ("train iris.csv --learner forest", 'no learner "forest"'),
        ("train iris.csv --learner svr", "needs numbers"),
        ("train petals.csv --learner svc", "needs classes"),
        ("train iris.csv --nu 0.5", "svc has no setting nu"),
        ("train iris.csv --max-time -1", "--max-time"),
        ("train iris.csv -C -1", "C"),
        ("train iris.csv --gamma wide", "gamma"),
        ("train iris.csv --tune --set C=large", "'C' parameter"),
        ("train iris.csv --set distributed=true", "distributed=True"),
        ("train iris.csv --set shrinking", "NAME=VALUE"),
        ("train moons -C inf --kernel linear", "separa"),
        ("train iris.csv --model iris.csv", "would overwrite iris.csv"),
        ("train iris.csv --model absent/m", "no folder absent"),
        ("train iris.csv --test petals.csv", 'lacks 1 column that the model needs: "d"'),
        ("train iris.csv --plot-search s.png", "--tune"),
        ("train moons --tune -C 1 --gamma 1", "nothing to search"),
        ("train moons --label 2", "not a table"),
        ("predict iris.csv m", "not a model file"),
        ("predict m iris.csv --probability", "no probabilities"),
        ("predict m iris.csv --output ./m", "would overwrite m"),
        ("evaluate m moons", 'has the labels "0", "1"'),
        ("plot m iris.csv --output p.doc", "must end in"),
        ("plot m --output p.png", "needs a data file"),
        ("plot m --kind search --output p.png", "holds no search"),
        ("export m out --format libsvm --ranges r", "labels are whole numbers"),
        ("compare iris.csv --learner svc --learner svr", "only regressors"),
    ],
)
def test_a_mistake_gets_one_message_and_costs_no_file(run, command, message):
    run("train iris.csv --learner linear-svc --model m --folds 0")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    err = run(command, fails=True).err
    assert err.startswith("Error: ")
    assert err.count("\n") == 1
    assert message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.slow
def test_a_terminal_sees_progress_while_a_pipe_gets_only_results():
    import pty

    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "widemargin", "train", "-", "--json"]
    environment = {**os.environ, "TERM": "xterm"}
    with open("iris.csv") as data:
        process = subprocess.Popen(
            command, stdin=data, stdout=subprocess.PIPE, stderr=terminal, env=environment
        )
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as output:
        while part := output.read(4096):
            shown += part
    assert json.loads(process.communicate()[0])["cv_accuracy"] > 0.9
    assert b"Cross-validating" in shown


@pytest.mark.parametrize(
    ("gamma", "shown"), [("1e-05", "1e-05"), ("9.9999999e-06", "1e-05"), ("0.12345678", "0.123457")]
)
def test_the_report_rounds_a_kernel_s_numbers_whole(run, gamma, shown):
    assert f"Gaussian(gamma={shown})" in run(f"train iris.csv --gamma {gamma} --folds 0").out


@pytest.mark.parametrize("name", NAMED)
def test_counts_reach_their_kernel_uncentred(run, name):
    X, y = counts(60, 8, 0.6)
    write_table("counts.csv", [*"abcdefgh", "kind"], *X.T, y)
    gamma = "--gamma 0.05 --no-scale" if name == "laplacian" else "--gamma 0.05" * (name == "chi2")
    run(f"train counts.csv --kernel {name} {gamma} --folds 0 --tol 1e-6 --model m.wm")
    K = matrix_of(name, X)
    expected = svm.SVC(kernel="precomputed", tol=1e-6).fit(K, y).decision_function(K)
    np.testing.assert_allclose(widemargin.load("m.wm").decision_function(X), expected, atol=1e-3)
    for more in ("--scale", "--learner nu-svc"):
        assert (
            run(f"train counts.csv --kernel {name} --tune --folds 2 {more} --json").json()["best_score"] > 0.6
        )


@pytest.mark.parametrize("name", NAMED)
def test_features_that_training_never_saw_count_in_a_kernel_s_norms(run, name):
    (X, y), new = counts(60, 8, 0.6), counts(20, 12, 0.6, seed=1)[0]
    dump_svmlight_file(X, y + 0.5, "old", zero_based=False)
    dump_svmlight_file(new, np.zeros(20), "new", zero_based=False)
    gamma = "--gamma 0.05" * (name in ("laplacian", "chi2"))
    run(f"train old --kernel {name} {gamma} --folds 0 --tol 1e-6 --model m.wm")
    X = np.pad(X, ((0, 0), (0, 4)))
    peer = svm.SVR(kernel="precomputed", tol=1e-6).fit(matrix_of(name, X), y + 0.5)
    found = np.array(run("predict m.wm new").lines, float)
    np.testing.assert_allclose(found, peer.predict(matrix_of(name, new, X)), atol=1e-3)


def test_a_low_rank_learner_says_what_its_certificate_covers(run):
    out = run("train iris.csv --learner low-rank-svc --n-components 9 --folds 0 --model m").out
    assert "optimum in the span of the support vectors" in out
    assert len(widemargin.load("m")[-1].support_) == 9


def test_compress_writes_a_smaller_model_and_reports_on_it(run):
    run("train iris.csv --folds 0 --model m")
    report = run("compress m iris.csv small --n-components 15 --json").json()
    full, small = (widemargin.load(name) for name in ("m", "small"))
    assert report["vectors_after"] == len(small[-1].support_) == 15
    assert report["agreement"] == np.mean(full.predict(IRIS.data) == small.predict(IRIS.data)) > 0.95
    assert run("evaluate small iris.csv --json").json()["test_accuracy"] > 0.9
    assert "no score changes by more than" in run("compress m iris.csv small --n-components 15").out


@pytest.mark.parametrize(("rate", "noted"), [(1.0, True), (1e-5, False)])
def test_train_names_the_low_rank_learner_before_a_long_fit(run, monkeypatch, rate, noted):
    clock, solve = [0.0], DualFitter.solve

    def linear(self, problem, *arguments):
        clock[0] += rate * len(problem.rows)
        return solve(self, problem, *arguments)

    monkeypatch.setattr(DualFitter, "solve", linear)
    monkeypatch.setattr("widemargin.fitting.samples.time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr("widemargin.auto.forecast._MIN_FORECAST_ROWS", 100)
    Path("long.csv").write_text("x,y\n" + "0,a\n1,b\n" * 9000)
    # One sample of 500 rows takes long enough to go by, and a lone sample's time grows with the square.
    note = "roughly 10,800 minutes. --learner low-rank-svc"  # 500 × 36² seconds
    assert (note in run("train long.csv --folds 0").err) == noted
