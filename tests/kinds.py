"""Drawn streets with two kinds of thing in them: a striped sign in every third, and a dotted one in every fourth."""

import networks
import numpy as np
import scenes

from insearch import Decoded, Index
from insearch.media.drawing import street

EVERY = {"stripes": 3, "dots": 4}


def picture(number):
    """Its pixels, and the box of each thing in it."""
    pixels, boxes, random = np.array(street(number, scenes.SIZE)), {}, np.random.default_rng(number)
    for left, (name, every) in zip((5, 205), EVERY.items(), strict=True):
        if number % every == 0:
            side, x, y = map(int, (random.integers(110, 130), left + random.integers(60), random.integers(5, 165)))
            down, across = np.indices((side, side))
            lit = (across + down) % 18 < 9 if name == "stripes" else (across % 18 < 9) & (down % 18 < 9)
            colours = [(250, 220, 0), (10, 10, 10)] if name == "stripes" else [(255, 255, 255), (200, 0, 160)]
            pixels[y : y + side, x : x + side] = np.where(lit[..., None], *colours)
            boxes[name] = (x, y, x + side, y + side)
    return pixels, boxes


def drawn(numbers):
    return [Decoded(str(number), picture(number)[0]) for number in numbers]


def labels(name, numbers):
    return {str(number): int(number % EVERY[name] == 0) for number in numbers}


def having(name, numbers):
    return {shot for shot, is_right in labels(name, numbers).items() if is_right}


def backbone(path):
    """Each token is the mean size of random filters' responses in its 8 x 8 pixels, so it hardly minds a shift."""
    graph = """g (float[n,3,h,w] x) => (float[n,32,r,c] y) {
        all = Conv<pads=[2,2,2,2]>(x, k)
        sizes = Abs(all)
        y = AveragePool<kernel_shape=[8,8], strides=[8,8]>(sizes) }"""
    return networks.save(path, graph, k=(32, 3, 5, 5))


def indexed(folder, numbers, channels=("scene",), **options):
    folder.mkdir(parents=True, exist_ok=True)
    options = {"scene.model": str(backbone(folder / "toy.onnx")), **options}
    index = Index.open(folder / "index", create=True, channels=channels, options=options)
    index.add(drawn(numbers))
    return index
