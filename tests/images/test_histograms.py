import numpy as np
import pytest
from scipy import ndimage

from widemargin.images import GradientHistograms


def plain_histograms(image, directions, grid, spread):
    dy, dx = (ndimage.sobel(image - image.min(), axis, mode="constant") for axis in (0, 1))
    centres = 2 * np.pi * np.arange(directions) / directions
    turns = np.abs(np.angle(np.exp(1j * (np.arctan2(dy, dx)[..., None] - centres))))
    planes = np.hypot(dy, dx)[..., None] * np.maximum(0, 1 - turns / centres[1])
    windows = []
    for length, cells in zip(image.shape, np.broadcast_to(grid, 2), strict=True):
        cell = length / cells
        offsets = np.subtract.outer(np.arange(length) + 0.5, (np.arange(cells) + 0.5) * cell)
        windows.append(np.exp(-(offsets**2) / (2 * (spread * cell) ** 2)))
    roots = np.sqrt(np.einsum("yxd,yr,xc->rdc", planes, *windows)).ravel()
    return roots / np.linalg.norm(roots)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("directions", "grid", "spread"), [(12, 7, 0.5), (5, 2, 0.3), (2, 1, 2.0)])
def test_matches_the_definition(level, dtype, directions, grid, spread):
    images = np.random.default_rng(0).normal(size=(5, 10, 14))
    transformer = GradientHistograms((10, 14), directions=directions, grid=grid, spread=spread)
    features = transformer.fit_transform(images.reshape(5, -1).astype(dtype))
    expected = [plain_histograms(image, directions, grid, spread) for image in images]
    np.testing.assert_allclose(features, expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_second_order_is_the_histograms_of_each_directions_map(level, dtype):
    images = np.random.default_rng(0).normal(size=(4, 9, 14))
    transformer = GradientHistograms((9, 14), directions=4, grid=3, spread=0.7, order=2)
    features = transformer.fit_transform(images.reshape(4, -1).astype(dtype))
    for image, found in zip(images, features, strict=True):
        maps = plain_histograms(image, 4, (5, 7), 0.5).reshape(5, 4, 7).swapaxes(0, 1)
        expected = np.concatenate([plain_histograms(one, 4, 3, 0.7) * np.sqrt(one.sum()) for one in maps])
        np.testing.assert_allclose(found, expected / np.linalg.norm(expected), atol=1e-4)
    names = transformer.get_feature_names_out()
    assert (len(names), names[37]) == (features.shape[1], "map1_row0_direction0_column1")


def test_names_say_where_an_edge_is_and_which_way_it_faces():
    image = np.zeros((12, 12))
    image[0:6, 8:12] = np.arange(1, 5)  # brightens to the right, then drops to the background at the edge
    transformer = GradientHistograms(directions=4, grid=2, spread=0.2)
    features = dict(
        zip(transformer.get_feature_names_out(), transformer.transform([image.ravel()])[0], strict=True)
    )
    assert max(features, key=features.get) == "row0_direction0_column1"


@pytest.mark.parametrize(("contrast", "brightness"), [(255, 0), (2, -1), (1e200, 0), (1e-200, 0)])
def test_ignores_brightness_and_contrast(digits, contrast, brightness):
    X, transformer = digits[0][:20], GradientHistograms()
    np.testing.assert_allclose(
        transformer.transform(X * contrast + brightness), transformer.transform(X), atol=1e-3
    )


@pytest.mark.parametrize("order", [1, 2])
def test_a_blank_image_has_zero_features(order):
    assert not GradientHistograms(order=order).transform([[0] * 16, [7] * 16]).any()


@pytest.mark.parametrize(
    "argument", [{"directions": 1}, {"grid": 0}, {"grid": 2.5}, {"spread": 0}, {"order": 3}]
)
def test_a_bad_argument_is_named(argument):
    with pytest.raises(ValueError, match=next(iter(argument))):
        GradientHistograms(**argument).fit(np.ones((1, 16)))


def test_too_many_features_are_refused_before_they_are_allocated():
    with pytest.raises(MemoryError, match="12,000,000,000,000 features"):
        GradientHistograms(grid=10**6).transform(np.ones((1, 16)))
