"""Draws the pictures in docs/pictures: ``make pictures``."""

import re
from pathlib import Path

from matplotlib import pyplot
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_diabetes, load_digits, load_wine, make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from widemargin import SVC, SVCCV, AutoSVR, explain, plots

FOLDER = Path(__file__).parent / "pictures"


def save(figure: Figure, name: str) -> None:
    """A palette makes the file a third of the size."""
    FOLDER.mkdir(exist_ok=True)
    figure.savefig(FOLDER / name, dpi=100, bbox_inches="tight")
    Image.open(FOLDER / name).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
        FOLDER / name, optimize=True
    )


def draw_boundaries() -> None:
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    X, y = make_moons(200, noise=0.17, random_state=0)
    plots.boundary(SVC(C=10).fit(X, y), X, y, ax=left).set_title("Two moons")

    wine = load_wine()
    names = ["alcohol", "flavanoids"]
    X, y = wine.data[:, [wine.feature_names.index(name) for name in names]], wine.target + 1
    model = make_pipeline(StandardScaler(), SVC(C=3, gamma=0.3)).fit(X, y)
    plots.boundary(model, X, y, feature_names=names, ax=right).set_title("Three cultivars of wine")
    save(figure, "boundary.png")


def draw_search() -> None:
    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    plots.search_grid(SVCCV().fit(*load_digits(return_X_y=True)), ax=figure.subplots())
    save(figure, "search.png")


def draw_tutorial() -> None:
    """Runs the tutorial's code. Each of its pictures is the figure that the code before it drew last."""
    text, namespace = (FOLDER.parent / "tutorial.md").read_text(encoding="utf-8"), {}
    for code, name in re.findall(
        r"^```python\n(.*?)^```$|\]\(pictures/(.*?)\)", text, re.MULTILINE | re.DOTALL
    ):
        if name:
            save(pyplot.gcf(), name)
        else:
            exec(code, namespace)


def draw_explanations() -> None:
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    why = explain(AutoSVR().fit(X[:342], y[:342]), X[342:], background=X[:50])
    plots.contributions(why, row=8, ax=left)
    plots.summary(why, ax=right)
    save(figure, "explanations.png")


if __name__ == "__main__":
    draw_tutorial()
    draw_boundaries()
    draw_search()
    draw_explanations()
