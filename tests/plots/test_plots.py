import io

import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.datasets import load_digits, load_iris, make_blobs, make_moons
from sklearn.metrics import confusion_matrix, hinge_loss, log_loss
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin

pytest.importorskip("matplotlib")

from matplotlib.contour import ContourSet
from matplotlib.figure import Figure

from widemargin import SVC, SVR, LinearSVC, plots

X, Y = make_moons(80, noise=0.2, random_state=0)


@pytest.fixture
def ax():
    figure = Figure(figsize=(3, 3), dpi=40, layout="constrained")
    yield figure.subplots()
    figure.set_layout_engine("none")
    figure.savefig(io.BytesIO())


def contours(ax):
    found = [artist for artist in ax.collections if isinstance(artist, ContourSet)]
    return [(contour.levels[0], contour.get_paths()[0].vertices) for contour in found]


def dots_and_rings(ax):
    return [np.asarray(artist.get_offsets()) for artist in ax.collections[-2:]]


def test_the_lines_are_where_the_model_is_minus_one_zero_and_one(ax):
    raw = X * [10, 0.1] + 5
    model = make_pipeline(StandardScaler(), SVC(C=10)).fit(raw, Y)
    assert plots.boundary(model, raw, Y, ax=ax) is ax
    assert sorted(level for level, _ in contours(ax)) == [-1, 0, 1]
    for level, places in contours(ax):
        np.testing.assert_allclose(model.decision_function(places), level, atol=0.01)
    rings = dots_and_rings(ax)[1]
    assert sorted(rings.tolist()) == sorted(raw[model[-1].support_].tolist())


@pytest.mark.parametrize(("units", "scaled"), [([1, 1], False), ([1, 3], False), ([1000, 0.01], True)])
def test_on_the_page_the_margin_has_its_true_width_and_is_square_to_the_weights(ax, units, scaled):
    points, labels = make_blobs(40, centers=[[0, 0], [7, 2]], cluster_std=0.7, random_state=0)
    raw = points * units
    scaler = StandardScaler(with_std=scaled)
    model = make_pipeline(scaler, SVC(kernel="linear", C=np.inf)).fit(raw, labels)
    plots.boundary(model, raw, labels, ax=ax).figure.draw_without_rendering()
    start, end = ax.transData.transform(scaler.inverse_transform([[0, 0], model[-1].coef_[0]]))
    length = np.linalg.norm(end - start)
    pixels_per_unit = length / np.linalg.norm(model[-1].coef_)
    # Every point of a line lies equally far along the weights, as they appear on the page.
    along = {level: ax.transData.transform(line) @ (end - start) / length for level, line in contours(ax)}
    for level in (-1, 1):
        widths = level * (along[level] - along[0].mean()) / pixels_per_unit
        np.testing.assert_allclose(widths, model[-1].margin_[0], rtol=1e-3)


def test_data_too_thin_for_equal_axes_is_stretched_and_the_title_says_so(ax):
    plots.boundary(SVC().fit(X * [1000, 1], Y), X * [1000, 1], Y, ax=ax)
    assert (ax.get_aspect(), ax.get_title()) == ("auto", "The axes have unequal scales")


def test_with_three_classes_a_margin_is_where_the_closest_rival_is_one_away(ax):
    points, labels = make_blobs(60, centers=[[0, 0], [6, 0], [0, 6]], random_state=0)
    model = SVC(kernel="linear", decision_function_shape="ovo").fit(points, labels)
    plots.boundary(model, points, labels, ax=ax)
    level, places = contours(ax)[-1]
    assert level == 1
    np.testing.assert_allclose(abs(abs(model.decision_function(places)) - 1).min(axis=1), 0, atol=0.02)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_a_projection_keeps_each_point_s_score(ax, kind):
    digits, labels = load_digits(n_class=2, return_X_y=True)
    model = SVC().fit(kind(digits), labels)
    plots.boundary(model, kind(digits), labels, ax=ax)
    dots, rings = dots_and_rings(ax)
    np.testing.assert_allclose(np.sort(dots[:, 0]), np.sort(model.decision_function(digits)), atol=1e-4)
    assert len(rings) == len(model.support_)


def test_the_plane_of_three_class_means_keeps_their_distances(ax):
    iris, labels = load_iris(return_X_y=True)
    plots.boundary(LinearSVC().fit(iris, labels), iris, labels, ax=ax)
    dots = dots_and_rings(ax)[0]
    colours = np.unique(ax.collections[-2].get_facecolors(), axis=0, return_inverse=True)[1].ravel()

    def distances(points, groups):
        means = np.array([points[groups == group].mean(axis=0) for group in range(3)])
        return np.sort(np.linalg.norm(means - np.roll(means, 1, axis=0), axis=1))

    np.testing.assert_allclose(distances(dots, colours), distances(iris, labels))
    assert ax.get_aspect() == 1


def test_each_feature_needs_a_name(ax):
    with pytest.raises(ValueError, match="2 features, and feature_names has 1"):
        plots.boundary(SVC().fit(X, Y), X, Y, feature_names=["width"], ax=ax)


def test_a_regressor_is_drawn_as_its_curve(ax):
    model = SVR().fit(X[:, :1], X[:, 1])
    across, up = plots.boundary(model, X[:, :1], X[:, 1], ax=ax).lines[0].get_data()
    np.testing.assert_allclose(up, model.predict(across[:, None]))


def test_confusion_counts_as_scikit_learn_does_and_typesets_no_label(ax):
    labels = np.array([r"$\bad{$", "_b"])[Y]
    model = LinearSVC().fit(X, labels)
    counts = plots.confusion(model, X, labels, ax=ax).images[0].get_array()
    np.testing.assert_array_equal(counts, confusion_matrix(labels, model.predict(X)))


def test_the_search_grid_has_each_score_in_its_place(ax):
    search = GridSearchCV(SVC(), {"gamma": [10, 0.1, 1], "C": [1, 100]}, cv=2).fit(X, Y)
    grid = plots.search_grid(search, ax=ax).images[0].get_array()
    np.testing.assert_array_equal(grid, search.cv_results_["mean_test_score"].reshape(2, 3)[:, [1, 2, 0]])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0.1", "1", "10"]
    column, row = (round(corner + 0.5) for corner in ax.patches[0].get_xy())
    assert grid[row, column] == search.best_score_


def test_convergence_draws_the_violation_of_each_round(ax):
    model = SVC(C=100).fit(*make_moons(3000, noise=0.3, random_state=0))
    drawn = plots.convergence(model, ax=ax).lines[0].get_ydata()
    violations = model.history_[:, 1]
    np.testing.assert_array_equal(drawn, violations[np.isfinite(violations) & (violations > 0)])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_convergence_draws_the_objective_of_an_exact_automatic_fit(ax, n_classes):
    X, y = make_blobs(90, centers=n_classes, cluster_std=3, random_state=0)
    model = widemargin.AutoSVC().fit(X, y)
    drawn, learner = plots.convergence(model, ax=ax).lines[0].get_ydata(), model.pipeline_[-1]
    assert len(drawn) == learner.n_iter_ > 1
    assert (np.diff(drawn) <= 0).all()
    assert drawn[-1] == pytest.approx(model.certificate_.primal[0], rel=1e-5)


def test_the_losses_are_scikit_learn_s(ax):
    curves = {line.get_label(): line.get_data() for line in plots.losses(ax=ax).lines}
    margins, hinge = curves["hinge"]
    signs = np.resize([1, -1], len(margins))
    assert hinge.mean() == pytest.approx(hinge_loss(signs, signs * margins))
    assert curves["logistic"][1].mean() == pytest.approx(log_loss(signs, 1 / (1 + np.exp(-signs * margins))))


@pytest.mark.parametrize(
    ("draw", "curve", "area"),
    [
        (plots.roc, lambda *given: metrics.roc_curve(*given)[:2], metrics.roc_auc_score),
        (
            plots.precision_recall,
            lambda *given: metrics.precision_recall_curve(*given)[1::-1],
            metrics.average_precision_score,
        ),
    ],
)
def test_a_ranking_s_curve_is_that_of_the_rare_class(draw, curve, area):
    X, y = make_moons((30, 150), noise=0.4, random_state=0)
    model = FixedThresholdClassifier(widemargin.SVC(), threshold=-0.5, pos_label=0).fit(X, y)
    for each in (model, model.estimator_):
        ax, scores, chosen = draw(each, X, y), -model.decision_function(X), each.predict(X) == 0
        np.testing.assert_allclose(ax.lines[0].get_data(), curve(y == 0, scores))
        assert ax.get_title().endswith(f"{area(y == 0, scores):.4f}")
        assert metrics.recall_score(y == 0, chosen) in ax.collections[0].get_offsets()[0]
    with pytest.raises(ValueError, match="other rows beside them"):
        draw(model, X[y == 1], y[y == 1])
    with pytest.raises(ValueError, match="must be one of"):
        draw(model, X, y, positive=2)


def test_each_of_several_classes_gets_a_curve():
    X, y = load_iris(return_X_y=True)
    names = np.array(["_a", "$b$", "c"])[y]
    ax = plots.roc(widemargin.LinearSVC().fit(X, names), X, names)
    assert [text.get_text().split()[0] for text in ax.get_legend().texts] == [r"\$b\$", "_a", "c"]


def test_the_boundary_of_a_model_with_a_threshold_is_where_its_labels_change():
    X, y = make_moons(100, noise=0.3, random_state=0)
    model = FixedThresholdClassifier(widemargin.SVC(), threshold=0.6).fit(X, y)
    (line,) = (each for each in plots.boundary(model, X, y).collections if hasattr(each, "levels"))
    np.testing.assert_allclose(model.decision_function(line.get_paths()[0].vertices), 0.6, atol=0.01)
