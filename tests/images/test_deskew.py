import numpy as np
import pytest
from scipy import ndimage

from widemargin.images import Deskew


def moments(image):
    """The centre of mass and the slant."""
    positions = np.indices(image.shape).reshape(2, -1)
    covariance = np.cov(positions, aweights=image.ravel())
    return np.array(ndimage.center_of_mass(image)), covariance[0, 1] / covariance[0, 0]


def stroke(slant, shape=(28, 28), centre=(12, 15)):
    rows, columns = np.indices(shape) - np.reshape(centre, (2, 1, 1))
    return np.exp(-((columns - slant * rows) ** 2) / 2 - rows**2 / 18)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_matches_scipys_affine_transform(level, dtype):
    images = np.random.default_rng(0).random((20, 9, 13)) ** 8
    images[:, 0, 0] = 0
    straight = Deskew((9, 13)).fit_transform(images.reshape(20, -1).astype(dtype))
    for image, result in zip(images, straight, strict=True):
        centre, slant = moments(image)
        shear = np.array([[1, 0], [slant, 1]])
        expected = ndimage.affine_transform(
            image, shear, centre - shear @ [4, 6], order=1, mode="grid-constant"
        )
        np.testing.assert_allclose(result, expected.ravel(), atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("slant", [-0.8, 0, 0.3, 1])
def test_a_slanted_stroke_ends_upright_and_centred(slant):
    result = Deskew().transform(stroke(slant).reshape(1, -1)).reshape(28, 28)
    centre, left = moments(result)
    np.testing.assert_allclose(centre, 13.5, atol=0.01)
    assert abs(left) <= 0.03 * abs(slant) + 1e-6  # interpolation blurs, which leaves a little
    assert result.sum() == pytest.approx(stroke(slant).sum(), rel=1e-3)


def test_commutes_with_brightness_and_contrast(digits):
    X = digits[0][:50]
    np.testing.assert_allclose(Deskew().transform(X / 8 - 1), Deskew().transform(X) / 8 - 1, atol=1e-12)


def test_blank_images_dots_and_dashes_keep_their_ink():
    images = np.zeros((4, 7, 7))
    images[1], images[2, 0, 6], images[3, 5, 1:6] = 3, 1, 1
    expected = np.zeros((4, 7, 7))
    expected[1], expected[2, 3, 3], expected[3, 3, 1:6] = 3, 1, 1
    np.testing.assert_allclose(Deskew().transform(images.reshape(4, -1)), expected.reshape(4, -1), atol=1e-12)
