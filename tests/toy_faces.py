"""An insightface pack of tiny graphs. A face is a bright square of SIDE pixels on black, and a person is its colour."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from insearch.channels.base import FrameBatch
from insearch.media.events import Keyframe
from insearch.media.picture import as_picture
from insearch.models.faces.alignment import TEMPLATE, as_points

SIDE = 56
RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
LANDMARKS = (as_points(TEMPLATE) - 56) / 2
"""From a face's centre."""


def picture(*faces, size=(320, 192)):
    """Each face is (x, y, colour), with its centre there."""
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    for x, y, colour in faces:
        pixels[y - SIDE // 2 : y + SIDE // 2, x - SIDE // 2 : x + SIDE // 2] = colour
    return pixels


def frames(*pictures):
    """Arrays of pixels as the batch that a channel extracts from."""
    return FrameBatch([Keyframe(0, 0, None, as_picture(pixels)) for pixels in pictures], "cpu")


def save(path, nodes, shape, outputs, constants):
    graph = helper.make_graph(
        nodes,
        path.stem,
        [helper.make_tensor_value_info("input.1", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 11)]), path)


def detector(path, levels=3, shape=(1, 3, "?", "?"), kinds=("score", "bbox", "kps")):
    """Laid out as SCRFD is. The last anchor of each cell of the finest grid scores how bright its box is."""
    node, anchors = helper.make_node, 2 if levels == 3 else 1
    nodes = [node("ReduceMax", ["input.1"], ["top"], axes=[1]), node("Relu", ["top"], ["lit"])]
    constants = {}
    for stride in (8 << level for level in range(levels)):
        window = {"kernel_shape": [SIDE] * 2, "strides": [stride] * 2, "pads": [SIDE // 2] * 2 + [SIDE // 2 - 1] * 2}
        nodes.append(node("AveragePool", ["lit"], [f"mean{stride}"], count_include_pad=1, **window))
        biases = {"score": np.zeros(1), "bbox": np.full(4, SIDE / 2 / stride), "kps": LANDMARKS.ravel() / stride}
        for kind in kinds:
            name, bias = f"{kind}{stride}", np.tile(biases[kind], anchors).astype("f")
            weights = np.zeros((len(bias), 1, 1, 1), "f")
            weights[-1] = name == "score8"
            constants |= {f"{name}w": weights, f"{name}b": bias, f"{name}s": np.array([-1, len(biases[kind])])}
            nodes.append(node("Conv", [f"mean{stride}", f"{name}w", f"{name}b"], [f"{name}c"]))
            nodes.append(node("Transpose", [f"{name}c"], [f"{name}t"], perm=[2, 3, 0, 1]))
            nodes.append(node("Reshape", [f"{name}t", f"{name}s"], [name]))
    save(path, nodes, shape, [f"{kind}{8 << level}" for kind in kinds for level in range(levels)], constants)


def embedder(path, side=112, centres=False):
    """Each colour has a random direction. With `centres`, the graph takes pixels from 0 to 255."""
    node, source = helper.make_node, "scaled" if centres else "input.1"
    nodes = [node("Sub", ["input.1", "half"], ["less"]), node("Mul", ["less", "step"], ["scaled"])] if centres else []
    nodes += [
        node("PRelu", [source, "slopes"], ["lit"]),
        node("GlobalAveragePool", ["lit"], ["mean"]),
        node("Flatten", ["mean"], ["colour"]),
        node("MatMul", ["colour", "directions"], ["vector"]),
    ]
    constants = {"half": np.array(127.5, "f"), "step": np.array(1 / 127.5, "f")} if centres else {}
    constants |= {"slopes": np.array([0.01, -0.02, 0.03], "f").reshape(3, 1, 1)}
    constants |= {"directions": np.random.default_rng(0).standard_normal((3, 512), "f")}
    save(path, nodes, ("None", 3, side, side), ["vector"], constants)


def pack(folder, levels=3, centres=False):
    folder.mkdir(parents=True)
    detector(folder / "det.onnx", levels)
    embedder(folder / "rec.onnx", centres=centres)
    embedder(folder / "genderage.onnx", side=96)
    return folder
