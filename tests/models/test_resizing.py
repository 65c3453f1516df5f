import cv2
import numpy as np
import pytest
from PIL import Image

from insearch.errors import InputError
from insearch.models.pictures import resized


@pytest.mark.parametrize("seed", range(12))
def test_resizing_agrees_with_pillow_and_opencv(seed):
    random = np.random.default_rng(seed)
    # Pillow clips between its two passes, so the levels leave room for the overshoot.
    whole = random.integers(50, 200, (*random.integers(3, 90, 2), 3), np.uint8)
    picture = (whole[1:-1, 1:], whole[::-1, ::2], whole[..., ::-1])[seed % 3]
    sides = np.array(picture.shape[1::-1])
    smaller, larger = (random.integers(low, high + 1).tolist() for low, high in ((1, sides), (sides, 3 * sides)))
    for size, method, wanted in (
        (smaller, "bicubic", Image.fromarray(picture).resize(smaller, Image.Resampling.BICUBIC)),
        (larger, "bicubic", Image.fromarray(picture).resize(larger, Image.Resampling.BICUBIC)),
        (smaller, "area", cv2.resize(picture, smaller, interpolation=cv2.INTER_AREA)),
        (larger, "linear", cv2.resize(picture, larger, interpolation=cv2.INTER_LINEAR)),
    ):
        np.testing.assert_allclose(resized([picture], size, method)[0].astype(int), wanted, atol=1)


@pytest.mark.parametrize(("shape", "size"), [((4, 4), (2, 2)), ((0, 4, 3), (2, 2)), ((4, 4, 3), (0, 2))])
def test_what_is_no_picture_is_refused(shape, size):
    with pytest.raises(InputError, match="a picture"):
        resized([np.zeros(shape, np.uint8)], size, "area")
