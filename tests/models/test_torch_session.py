"""What makes the torch back end fast: fused operators, and CUDA graphs, which run here on a stand-in."""

import collections
import contextlib
from concurrent.futures import ThreadPoolExecutor

import gpus
import networks
import numpy as np
import pytest
from networks import noise

from insearch.bench.weights import write_random_dinov2
from insearch.models import graphs
from insearch.models.backbones.dinov2 import Dinov2
from insearch.models.runner import Network
from insearch.models.runtime import InferenceOptions, Runtime
from insearch.native.device_array import upload

torch = pytest.importorskip("torch")

from insearch.models.backends.torch_fusion import fused  # noqa: E402
from insearch.models.backends.torch_graphs import CAPTURED_AT, MEMORY_SHARE, CudaGraphs  # noqa: E402

CPU, TORCH = (Runtime("cpu", InferenceOptions(backend, "fp32")) for backend in ("auto", "torch"))


def test_dinov2_is_fused_and_gives_the_same(tmp_path):
    weights = write_random_dinov2(tmp_path / "model.safetensors", 128, layers=2, grid=4)
    ours, theirs = Dinov2(weights, TORCH), Dinov2(weights, CPU)
    for model in (ours.network._recipe.graph(), graphs.folded(ours.network._recipe)):  # fp16 starts from the second
        kinds = collections.Counter(node.op_type for node in fused(model.graph))
        assert (kinds["FusedAttention"], kinds["Gelu"], kinds["Softmax"], kinds["Erf"]) == (2, 2, 0, 0)
        assert kinds["FusedLinear"] >= 10 and kinds["MatMul"] <= 3
    picture = np.random.default_rng(0).integers(0, 256, (42, 56, 3), np.uint8)
    np.testing.assert_allclose(ours.embed([picture])[0][1], theirs.embed([picture])[0][1], atol=1e-3)
    assert ours.network._session._capturable


ATTENTION = "k = Transpose<perm = [0, 1, 3, 2]>(x) s = MatMul(x, k)"


@pytest.mark.parametrize(
    ("nodes", "fuses"),
    [
        (f"{ATTENTION} h = Mul(s, half) p = Softmax<axis = -1>(h) y = MatMul(p, x)", True),
        (f"{ATTENTION} p = Softmax<axis = 2>(s) y = MatMul(p, x)", False),
        (f"{ATTENTION} p = Softmax<axis = -1>(s) m = MatMul(p, x) y = MatMul(s, m)", False),
        ("m = MatMul(x, square) y = Add(m, four)", True),
        ("m = MatMul(x, square) y = Add(m, x)", False),
        ("d = Div(x, half) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)", False),
    ],
)
def test_only_what_is_the_same_function_is_fused(tmp_path, nodes, fuses):
    weights = {"half": np.float32(0.5), "one": np.float32(1), "square": (4, 4), "four": (4,)}
    path = networks.save(tmp_path / "net.onnx", f"g (float[1, 2, 5, 4] x) => (float[] y) {{ {nodes} }}", **weights)
    graph, x = graphs.read(path).graph, noise(3, 2, 5, 4)
    assert (len(fused(graph)) < len(graph.node)) == fuses
    np.testing.assert_allclose(Network(path, TORCH)(x)[0], Network(path, CPU)(x)[0], atol=1e-4)


@pytest.mark.parametrize(
    ("nodes", "capturable"),
    [("s = Shape(x) y = Reshape(x, s)", True), ("s = Shape(x) e = Expand(half, s) y = Add(x, e)", False)],
)
def test_a_graph_that_copies_from_the_host_isnt_captured(tmp_path, nodes, capturable):
    path = networks.save(tmp_path / "net.onnx", f"g (float[1, 4] x) => (float[] y) {{ {nodes} }}", half=np.float32(0.5))
    assert Network(path, TORCH)._session._capturable == capturable


def doubled(inputs):
    return [inputs[0] * 2]


def test_a_shape_that_recurs_is_replayed_and_its_results_are_kept_apart():
    with gpus.cuda_graphs() as captured:
        replayer, inputs = CudaGraphs("a network", True), [torch.full((1 + run % 2,), run) for run in range(12)]
        results = [replayer.run(doubled, [x])[0] for x in [*inputs, torch.ones(9)]]
    assert all(torch.equal(y, 2 * x) for x, y in zip(inputs, results, strict=False))
    assert [graph.replayed for graph in captured] == [6 - CAPTURED_AT] * 2


def test_graphs_keep_to_their_share_of_the_memory():
    with gpus.cuda_graphs(memory=1000 / MEMORY_SHARE) as captured:
        replayer = CudaGraphs("a network", True)
        for size in (100, 90, 200):  # with its result, each takes 8 bytes an element
            for run in range(3 * CAPTURED_AT):
                assert replayer.run(doubled, [torch.full((size,), float(run))])[0].sum() == 2 * run * size
                assert (
                    sum(graph.inputs[0].nbytes + graph.outputs[0].nbytes for graph in replayer._graphs.values()) <= 1000
                )
    assert len(captured) == 2 and all(graph.replayed for graph in captured)


def test_a_capture_that_fails_is_told_and_not_tried_again(caplog):
    with gpus.cuda_graphs() as captured:

        def forward(inputs):
            if captured and not caplog.text:
                raise RuntimeError("operation not permitted when stream is capturing")
            return doubled(inputs)

        replayer = CudaGraphs("a network", True)
        assert [replayer.run(forward, [torch.tensor([run])])[0].item() for run in range(9)] == list(range(0, 18, 2))
    assert len(captured) == 1 and caplog.text.count("a network goes on without CUDA graphs") == 1


@pytest.mark.parametrize("device", ["shim", "cuda"], indirect=True)
def test_threads_share_the_replays_of_dinov2_in_fp16(tmp_path, device):
    weights = write_random_dinov2(tmp_path / "model.safetensors", 128, layers=2, grid=4)
    random = np.random.default_rng(0)
    batches = [random.integers(0, 256, (1 + run % 3, 28, 28 + run % 2 * 14, 3), np.uint8) for run in range(48)]
    with contextlib.ExitStack() as stack:
        if is_shim := device.module.__name__.endswith("_shim"):
            stack.enter_context(gpus.standing_in(device))
            stack.enter_context(gpus.cuda_graphs())
        ours = Dinov2(weights, Runtime("cuda", InferenceOptions("torch")))
        session = ours.network._session
        if is_shim:
            session._stream, session._graphs = torch.cuda.Stream(), CudaGraphs("a network", session._capturable)
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(lambda batch: ours.embed_on_gpu(upload(device, [batch])[0])[1], batches))
    assert session.precision == "fp16" and session._graphs._graphs
    theirs = Dinov2(weights, CPU)
    for batch, grids in zip(batches, found, strict=True):
        np.testing.assert_allclose(np.asarray(grids), [grid for _, grid in theirs.embed(list(batch))], atol=0.05)
