import json
import struct

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.datasets import dump_svmlight_file, load_digits, load_iris

from benchmarks import chart, kernel, objectives, recipe_search, tables, timing
from benchmarks.__main__ import main
from benchmarks.isolation import Outcome
from benchmarks.report import RATIO, SIGNIFICANT, TEXT, Table


@pytest.fixture
def data(tmp_path):
    """Small stand-ins under the names of the real files."""
    X, y = load_iris(return_X_y=True)
    (tmp_path / "libsvm").mkdir()
    for name, rows in (("letter.scale", slice(0, None, 2)), ("letter.scale.t", slice(1, None, 2))):
        dump_svmlight_file(X[rows] / 8, y[rows], str(tmp_path / "libsvm" / name), zero_based=False)
    dump_svmlight_file(X[:, :3], X[:, 3], str(tmp_path / "libsvm" / "abalone"), zero_based=False)
    digits = load_digits()
    (tmp_path / "mnist").mkdir()
    for part, rows in (("train", slice(150)), ("t10k", slice(150, 200))):
        for kind, array in (("images-idx3", digits.images[rows] * 15), ("labels-idx1", digits.target[rows])):
            header = bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape)
            (tmp_path / "mnist" / f"{part}-{kind}-ubyte").write_bytes(header + array.astype("u1").tobytes())
    return tmp_path


def run(data, *arguments):
    main([*arguments, "--data", str(data), "--repeats", "1", "--json", str(data / "results.json")])
    return {
        table["title"]: table["rows"] for table in json.loads((data / "results.json").read_text())["tables"]
    }


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("module", ["sklearn.svm", "benchmarks.libsvm_estimator"])
@pytest.mark.parametrize("shape", [{"gamma": 0.5}, {"kernel": "poly", "gamma": 0.01, "coef0": 1.0}])
def test_the_dual_of_an_optimum_equals_the_sum_of_the_pairs_primals(monkeypatch, shape, module, layout):
    kind = pytest.importorskip(module).SVC
    monkeypatch.setattr(objectives, "_BLOCK", 7)
    X, y = (part[::-1].copy() for part in load_iris(return_X_y=True))
    settings = {"C": 2.0, "tol": 1e-8, "cache_size": 10, **shape}
    primal = needed = 0
    for absent in range(3):
        points, labels = X[y != absent], y[y != absent]
        pair = svm.SVC(**settings).fit(points, labels)
        scores = pair.decision_function(points)
        primal += pair.dual_coef_[0] @ (scores[pair.support_] - pair.intercept_) / 2
        primal += 2.0 * np.maximum(0, 1 - np.where(labels == labels.max(), scores, -scores)).sum()
        needed += len(pair.support_) * len(labels)
    model = kind(**settings).fit(X, y)
    outcome = Outcome(model.classes_, model.support_, model.dual_coef_, None, 0)
    dual = objectives.classification_dual(outcome, layout(X), y, objectives.kernel_of(settings))
    assert dual == pytest.approx(primal, rel=1e-5)
    assert objectives.needed_values(outcome, y) == needed


def test_the_accuracy_suite_scores_classes_and_quantities(data):
    (data / "suite").mkdir()
    iris = load_iris(as_frame=True).frame
    iris.to_csv(data / "suite" / "segment.csv.gz", index=False)
    iris.assign(target=iris.target.map("abc".__getitem__), length=iris.pop("petal length (cm)")).to_csv(
        data / "suite" / "abalone.csv.gz", index=False
    )
    (rows,) = run(data, "auto-segment", "auto-abalone", "--peers", "none").values()
    assert [row["Table"] for row in rows] == ["segment", "abalone", "All"]
    assert 0.002 <= rows[0]["widemargin"] < 0.1 < rows[1]["widemargin"] < 0.25
    tables = run(data, "conformal-segment", "conformal-abalone", "--peers", "none")
    rows = tables["Intervals and sets for a coverage of 0.9"]
    assert [row["Table"] for row in rows] == ["segment", "abalone", "All sets", "All intervals"]
    assert all(row["Covered"] > 0.7 and 0 < row["Size"] < 1.2 for row in rows[:2])  # of 45 rows


def test_the_accuracy_suite_grows_a_table_and_sets_pixels_beside_a_search(data):
    (data / "tables").mkdir()
    iris = load_iris(as_frame=True).frame
    iris.assign(target=iris.target == 2).to_csv(data / "tables" / "flights.csv.gz", index=False)
    growth, pixels = run(data, "auto-growth", "auto-mnist").values()
    assert [row["Rows"] for row in growth] == [13, 26, 52, 105, 210, 420]
    assert growth[3]["1 − AUC"] < 0.05
    assert [(row["Learner"], row["Wrong"] < 0.3) for row in pixels] == [("AutoSVC", True), ("SVCCV", True)]


def test_contenders_take_turns_and_a_slow_one_runs_once():
    order, times = [], iter([3.0, 1.0, 2.0])
    turns = {
        "fast": lambda: order.append("fast") or next(times),
        "slow": lambda: order.append("slow") or 60.0,
    }
    assert timing.interleave("test", turns, 3) == {"fast": 2.0, "slow": 60.0}
    assert order == ["fast", "slow", "fast", "fast"]


def test_each_groups_mean_is_against_the_faster_peer_and_leaves_out_the_extras():
    def row(**ratios):
        peers = {
            name: {"Contender": name, "Fit / ours": r, "Predict / ours": 1 / r} for name, r in ratios.items()
        }
        return {"widemargin": {}, **peers}

    general = {"a9a": row(a=2, b=4), "skin": row(a=16, b=8)}
    leads = kernel._leads({"heart": row(a=100), **general, "banking-2": row(a=3), "flights-1k": row(b=27)})
    assert [lead.get("Fit against") for lead in leads] == ["a", "b", None, "a", "b", None, "a"]
    assert leads[5]["Fit"] == pytest.approx(9)
    assert (leads[2]["Fit"], leads[2]["Predict"]) == pytest.approx((4, 1 / 8))


def test_a_table_is_markdown_without_its_empty_columns():
    table = Table(
        "T", {"Name": TEXT, "s": SIGNIFICANT, "x": RATIO}, [{"Name": "a", "s": 0.012345}, {"s": 1234.5}]
    )
    assert table.markdown().splitlines()[2:] == [
        "| Name |      s |",
        "| ---- | -----: |",
        "| a    | 0.0123 |",
        "|      |  1,234 |",
    ]


@pytest.mark.slow
def test_a_workload_runs_beside_a_peer_and_is_drawn(data):
    tables = run(data, "letter", "abalone", "--peers", "scikit-learn")
    ours, peer = tables[kernel.TIMES_TITLE]
    assert peer["Fit / ours"] == peer["Fit (s)"] / ours["Fit (s)"]
    assert tables["Kernel SVMs: solutions"][1]["Agrees with ours"] == 1
    for title in ("Kernel SVMs: solutions", "SVR on abalone"):
        assert abs(tables[title][1]["Ours is higher by"]) < 1e-4
    chart.main([str(data / "results.json"), str(data / "chart.svg")])
    assert f"{peer['Fit / ours']:.1f}×" in (data / "chart.svg").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_suites_without_peers_run(data):
    variants, tuning, growth = run(data, "variants", "tune-letter", "grow-mnist", "--peers", "none").values()
    assert len(variants) == 5
    assert max(row["Test error"] for row in variants) < 0.3
    assert tuning[0]["Largest difference"] < 0.02
    assert [row["Rows"] for row in growth] == [150, 1500]


def test_each_loss_is_timed_beside_the_gaussian_hinge(data):
    (rows,) = run(data, "losses", "--rows", "200").values()
    assert [row["Fit / SVC()"] for row in rows] == [row["Fit (s)"] / rows[0]["Fit (s)"] for row in rows]
    assert len({row["Primal"] for row in rows}) == 5
    assert max(row["Relative gap"] for row in rows) < 5e-3


def test_probabilities_are_scored_beside_scikit_learns(data):
    pytest.importorskip("sklearn", "1.8")  # for method="temperature"
    ((row,),) = run(data, "chances-letter").values()
    losses = [float(cell.split()[0]) for title, cell in row.items() if title != "Data"]
    assert len(losses) == 4
    assert max(losses) < np.log(3) / 2


def test_the_other_searches_run(data):
    workloads = "tune-abalone", "tune-linear-reuters", "adaptive-letter"
    for name in ("reuters", "reuters.t"):
        (data / "libsvm" / name).write_bytes((data / "libsvm" / "letter.scale").read_bytes())
    grids, (adaptive,) = run(data, *workloads, "--peers", "none").values()
    assert [row["Search"] for row in grids] == ["SVRCV", "LinearSVCCV"]
    assert max(row["Largest difference"] for row in grids) < 0.02
    assert adaptive["Adaptive, test accuracy"] > 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mnsit"], "no workload 'mnsit'"),
        (["--peers", "weka"], "no peer 'weka'"),
        (["--skip", "mnist"], "--skip takes"),
        (["a9a"], "a9a.bz2"),
    ],
)
def test_a_mistake_gets_one_message(data, capsys, arguments, message):
    with pytest.raises(SystemExit, match="1"):
        run(data, *arguments)
    assert message in capsys.readouterr().err


def test_the_recipe_search_keeps_only_what_lowers_the_count():
    chosen = recipe_search.search(lambda candidate: abs(candidate.grid - 9) + (candidate.angle == 0))
    assert chosen == recipe_search.Candidate(grid=9, angle=10.0)


@pytest.mark.slow
def test_the_recipe_search_needs_no_test_files(data, capsys, monkeypatch):
    for path in (data / "mnist").glob("t10k*"):
        path.unlink()
    monkeypatch.setattr(recipe_search, "_ALTERNATIVES", {"gamma": (1e6,)})
    monkeypatch.setattr(recipe_search, "_SECOND_STAGE", ({"order": 2, "grid": 1, "components": 1},))
    monkeypatch.setattr(recipe_search, "_HARD_SHARE", 0.9)
    recipe_search.main([str(data / "mnist")])
    assert capsys.readouterr().out.endswith(f"Chosen: {recipe_search.Candidate()}\n")


def test_the_sweep_needs_no_data_and_names_each_loss(monkeypatch, capsys):
    def race(what, calls, repeats):
        for call in calls.values():
            call()
        return {"widemargin": 2.0, "scikit-learn": 6.0 if what == "one row" else 1.0}

    monkeypatch.setattr("benchmarks.sweep.race", race)
    main(["sweep", "--rows", "100"])
    lines = [line for line in capsys.readouterr().out.splitlines() if " × " in line]
    assert len(lines) > 20
    assert {tuple(cell.strip() for cell in line.split("|")[2:-1]) for line in lines} == {
        ("2,000", "0.50×", "2,000,000", "3.00×", "fit")
    }


@pytest.mark.slow
def test_the_tables_suite_measures_each_process(monkeypatch, capsys):
    assert tables.measure("held = bytes(range(256)) * 2**21")[1] > 512
    monkeypatch.setattr(tables, "measure", lambda code: (1.0 + ("pandas" in code), 100.0))
    main(["read-table", "--rows", "50"])
    assert capsys.readouterr().out.count("2.00×") == 4


def test_explanations_are_timed_beside_sampling_and_new_rows_are_flagged(data):
    found = run(data, "explain-letter", "flagged-letter", "--peers", "scikit-learn")
    (row,) = found["Explanations"]
    assert (row["Method"], row["Columns"], row["Classes"]) == ("exact", 4, 3)
    assert row["Sooner"] == pytest.approx(row["KernelSHAP's scores, ms"] / row["One row, ms"])
    assert found["New rows that are flagged"][0]["100 rows"].count("%") == 3


def test_updates_are_compared_with_a_cold_fit(data):
    (row,) = run(data, "update-letter")["Many fits: updates"]
    assert row["Largest difference"] < 1e-3
    assert row["One added"] > 0


def test_many_fits_are_compared_with_refits(data, monkeypatch):
    monkeypatch.setattr("benchmarks.many._SUBSETS_TIMED", 5)
    left_out, loops = run(data, "loo-1k", "loo-svr", "permutations", "subsets", "--rows", "200").values()
    assert max(row["Largest difference"] for row in left_out) < 0.01
    assert max(row["Results that differ"] for row in loops) < 0.2
