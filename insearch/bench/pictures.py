"""Pictures for the suites, where the user names none."""

import cv2
import numpy as np

SIZE = (768, 576)


def drawn_picture(seed: int, size: tuple[int, int] = SIZE) -> np.ndarray:
    """Overlapping shapes of many sizes and colours, whose statistics are close to a photograph's."""
    random = np.random.default_rng(seed)
    canvas = np.full((2 * size[1], 2 * size[0], 3), 128, np.uint8)
    radii = np.sort(7 / np.sqrt(random.uniform(0.002, 1, size[0] * size[1] // 120)))[::-1]
    for radius in radii:
        corners = random.uniform(0, canvas.shape[1::-1]) + random.normal(0, radius, (5, 2))
        colour = (random.uniform(30, 225) + random.normal(0, 20, 3)).tolist()
        cv2.fillConvexPoly(canvas, cv2.convexHull(corners.astype(np.int32)), colour)
    return cv2.resize(canvas, size, interpolation=cv2.INTER_AREA)
