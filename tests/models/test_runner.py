import gc
import multiprocessing
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import networks
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from networks import noise

from insearch.cli import doctor
from insearch.common.shared_setting import searches, single_threaded
from insearch.errors import DeviceError, InputError, ModelError
from insearch.models import runner
from insearch.models.backends import cpu as cpu_session
from insearch.models.backends import gpu_providers
from insearch.models.backends.gpu_providers import CUDA, TENSORRT
from insearch.models.faces.loading import SFACE, YUNET
from insearch.models.runner import Network
from insearch.models.runtime import InferenceOptions, Runtime
from insearch.native.device import count_gpus
from insearch.native.device import gpu as real_gpu
from insearch.native.device_array import DeviceArray, upload

CPU = Runtime("cpu")
TORCH = Runtime("cpu", InferenceOptions("torch"))


@pytest.fixture
def doubler(tmp_path):
    return networks.doubler(tmp_path / "double.onnx")


def test_a_published_graph_is_mended(tmp_path):
    text = """g (float[1, 5] x, float[5, 2] leftover) => (float[1, 2] y) {
        w = DequantizeLinear<axis = 0, block_size = 3>(whole, steps, zeros)
        y = MatMul(x, w) }"""
    whole, zeros = np.arange(10, dtype=np.int8).reshape(5, 2), np.int8([[1, 2], [3, 4]])
    steps, block = noise(2, 2), [0, 0, 0, 1, 1]
    path = networks.save(tmp_path / "net.onnx", text, 21, whole=whole, steps=steps, zeros=zeros)
    wanted = noise(3, 5) @ ((whole - zeros[block]) * steps[block])
    np.testing.assert_allclose(Network(path, CPU)(noise(3, 5))[0], wanted, atol=1e-5)


@pytest.mark.parametrize("shape", [[1, -1, 2], [-1, 2]])
@pytest.mark.parametrize("free_axes", [(), (0,)])
def test_outputs_have_the_batch_first(tmp_path, shape, free_axes):
    path = networks.save(tmp_path / "net.onnx", "g (float[1, 8] x) => (float[] y) { y = Reshape(x, s) }", s=shape)
    np.testing.assert_array_equal(Network(path, CPU, free_axes=free_axes)(noise(3, 8))[0], noise(3, 8).reshape(3, 4, 2))


def test_each_preparation_has_its_own_graph(doubler):
    def becomes(kind):
        return lambda model: setattr(model.graph.node[0], "op_type", kind) or model

    results = [Network(doubler, CPU, prepare=becomes(kind))(np.float32([[3]]))[0].item() for kind in ("Mul", "Sub")]
    assert results == [9, 0]


def test_damaged_files_are_named(tmp_path, doubler, capfd):
    sound = doubler.read_bytes()
    for content in (b"", b"<html>Not found</html>", sound[: len(sound) // 2], sound.replace(b"Add", b"Odd")):
        (path := tmp_path / "bad.onnx").write_bytes(content)
        with pytest.raises(ModelError, match=rf"^{path} is damaged[^\n]*$"):
            Network(path, CPU)
    assert capfd.readouterr() == ("", "")


def test_bad_arguments(doubler):
    with pytest.raises(InputError, match=r"inference\.backend must be one of .*'cpu'"):
        InferenceOptions(backend="cpu")
    with pytest.raises(InputError, match="empty batch"):
        Network(doubler, CPU)(noise(0, 3))
    with pytest.raises(ModelError, match=r"double\.onnx can't run on \(1, 2, 3\)"):
        Network(doubler, CPU)(noise(1, 2, 3))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_and_frees_a_network(doubler, use_threads):
    use_threads(2)
    held, x = [Network(doubler, CPU)], noise(4, 200_000)
    held[0](x)

    def child():
        assert np.array_equal(held.pop()(x)[0], 2 * x)
        gc.collect()
        cpu_session._pooled.cache_clear()  # as the interpreter's exit does

    (process := multiprocessing.get_context("fork").Process(target=child, daemon=True)).start()
    process.join(20)
    assert process.exitcode == 0
    assert np.array_equal(held[0](x)[0], 2 * x)


def test_a_call_takes_all_cores_unless_indexing_or_another_search_needs_them(doubler, use_threads, monkeypatch):
    use_threads(3)
    network, counts, run = Network(doubler, CPU), [], ort.InferenceSession.run

    def counting(session, *arguments):
        counts.append(session.get_session_options().intra_op_num_threads)
        return run(session, *arguments)

    monkeypatch.setattr(ort.InferenceSession, "run", counting)
    for first, second in ((single_threaded, searches.held), (searches.held,) * 2, (searches.held, nullcontext)):
        with first(), second():
            network(noise(1, 4))
    assert counts == [1, 1, 3]


def test_a_network_runs_where_nothing_can_be_written(tmp_path):
    """A limit on the size of files fails the write inside ONNX Runtime, in the cache and in the temporary folder."""
    path = networks.save(tmp_path / "n.onnx", "g (float[1, 99] x) => (float[] y) { y = MatMul(x, w) }", w=(99, 99))
    code = f"""
import logging, resource, numpy
from insearch.models.runner import Network, Runtime
logging.basicConfig()
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
print(Network({str(path)!r}, Runtime("cpu"))(numpy.ones((1, 99)))[0].sum())
"""
    done = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)
    weights = onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[0])
    assert float(done.stdout) == pytest.approx(weights.sum(), abs=1e-3)
    assert "name another folder in INSEARCH_CACHE" in done.stderr and "damaged" not in done.stderr


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """A GPU whose providers run on the CPU, with faults to order. Its `memory` is counted in rows of a batch."""
    gpu = SimpleNamespace(providers=[TENSORRT, CUDA], loads=True, memory=99, gain=1, opened=[], batches=[], built=[])
    gpu.engines, gpu.target, gpu.bound = weakref.WeakKeyDictionary(), (101300, b"one model"), []

    def load_engine(options):
        """The steps and the messages of ONNX Runtime's TensorRT provider. Returns the memory that it reserves."""
        batch = int(options["trt_profile_max_shapes"].removeprefix("x:").partition("x")[0])
        file, free = Path(options["trt_engine_cache_path"], "graph_sm90.engine"), gpu.memory - sum(gpu.engines.values())
        if not file.exists():
            if batch > free:
                raise RuntimeError("TensorRT EP failed to create engine from network for fused node: TRTKernel")
            gpu.built.append(batch)
            file.write_text("sound")
        elif file.read_text() != "sound" or not free:
            raise RuntimeError(f"TensorRT EP could not deserialize engine from cache: {file}")
        if batch > free:
            raise RuntimeError("TensorRT EP could not build execution context for fused node: TRTKernel")
        return batch

    class Session(ort.InferenceSession):
        def __init__(self, graph, options, providers, **more):
            super().__init__(graph, options, ["CPUExecutionProvider"], **more)
            self.wanted = dict(providers) if isinstance(providers[0], tuple) else {}
            if TENSORRT in self.wanted:
                gpu.engines[self] = load_engine(self.wanted[TENSORRT])
            gpu.opened += [self.wanted] if self.wanted else []

        def get_providers(self):
            return [*(self.wanted if gpu.loads else []), "CPUExecutionProvider"]

        def io_binding(self):
            """The shim's memory is the host's, so what is bound on the GPU is bound on the CPU."""
            binding = super().io_binding()

            def on_cpu(bind):
                return lambda name, place, *rest: gpu.bound.append(place) or bind(name, "cpu", *rest)

            binding.bind_input, binding.bind_output = on_cpu(binding.bind_input), on_cpu(binding.bind_output)
            return binding

        def run(self, names, feeds):
            if not self.wanted:
                return super().run(names, feeds)
            if len(feeds["x"]) > gpu.memory:
                raise RuntimeError("Failed to allocate memory for requested buffer of size 1024")
            gpu.batches.append(len(feeds["x"]))
            return [output * gpu.gain for output in super().run(names, feeds)]

    monkeypatch.setattr(ort, "InferenceSession", Session)
    monkeypatch.setattr(ort, "get_available_providers", lambda: gpu.providers)
    for name in ("_load_cuda", "_load_tensorrt"):
        monkeypatch.setattr(gpu_providers, name, lambda: "")
    monkeypatch.setattr(gpu_providers, "_engine_target", lambda: gpu.target)
    monkeypatch.setenv("INSEARCH_CACHE", str(tmp_path / "cache"))
    for module in (runner, doctor):
        monkeypatch.setattr(module, "count_gpus", lambda: 1)
    return gpu


def on_gpu(path, backend="onnxruntime", device="cuda", precision="fp32"):
    return Network(path, Runtime(device, InferenceOptions(backend, precision)))


def test_tensorrt_has_cached_engines_for_ranges_of_shapes(gpu, doubler):
    network = Network(doubler, Runtime())
    assert network.description == "TensorRT, fp16"
    for width in (40, 1024, 1500, 2000):
        np.testing.assert_array_equal(network(noise(3, width))[0], 2 * noise(3, width))
    first, second = (providers[TENSORRT] for providers in gpu.opened)
    assert [one["trt_profile_max_shapes"] for one in (first, second)] == ["x:16x1024", "x:16x2048"]
    assert first["trt_fp16_enable"] == "True" and first["trt_engine_cache_path"] != second["trt_engine_cache_path"]


def run_tensorrt(path, width=40):
    x = noise(19, width)
    np.testing.assert_array_equal(on_gpu(path, "tensorrt")(x)[0], 2 * x)
    gc.collect()


def test_tensorrt_builds_for_smaller_batches_and_starts_with_them_next_time(gpu, doubler, caplog):
    gpu.memory = 5
    run_tensorrt(doubler)
    assert gpu.built == [4] and max(gpu.batches) == 4
    caplog.clear()
    run_tensorrt(doubler)
    assert gpu.built == [4] and not caplog.text


def test_tensorrt_frees_its_larger_engines_to_make_room(gpu, doubler):
    gpu.memory = 20
    run_tensorrt(doubler, 1500)
    assert gpu.built == [16, 8]


@pytest.mark.parametrize("memory", [0, 9])
def test_a_failed_load_keeps_the_engine(gpu, doubler, memory):
    run_tensorrt(doubler)
    gpu.memory = memory
    with nullcontext() if memory else pytest.raises(DeviceError, match="too little free memory"):
        run_tensorrt(doubler)
    gpu.memory, gpu.built = 99, []
    gpu.batches.clear()
    run_tensorrt(doubler)
    assert not gpu.built and max(gpu.batches) == 16


def test_every_build_of_an_engine_is_announced(gpu, doubler, tmp_path, caplog):
    run_tensorrt(doubler)
    next(tmp_path.rglob("*.engine")).write_text("cut short")
    run_tensorrt(doubler)
    run_tensorrt(doubler)
    gpu.target = (101400, b"one model")
    run_tensorrt(doubler)
    assert gpu.built == [16] * 3 and caplog.text.count("TensorRT is building") == 3
    assert caplog.text.count("the cached one can't be loaded") == 1


def test_cuda_runs_in_half_precision_without_tensorrt(gpu, doubler):
    gpu.providers = [CUDA]
    network = Network(doubler, Runtime())
    assert network.description == "ONNX Runtime's CUDA provider, fp16"
    np.testing.assert_allclose(network(noise(3, 5))[0], 2 * noise(3, 5), rtol=2e-3)
    gpu.gain = np.inf
    with pytest.raises(DeviceError, match=r"overflows .* inference\.precision=fp32"):
        network(noise(3, 5))


@pytest.mark.parametrize(
    ("fault", "message"),
    [({"providers": []}, "CPU only"), ({"loads": False}, "didn't load"), ({"gain": 2}, "differs from the CPU")],
)
def test_no_fall_back_is_silent(gpu, doubler, caplog, fault, message):
    vars(gpu).update(fault)
    with pytest.raises(DeviceError, match=message):
        on_gpu(doubler)
    assert on_gpu(doubler, device="auto").description == "ONNX Runtime on the CPU, fp32"
    assert "runs on the CPU, though there is a GPU" in caplog.text and message in caplog.text


def test_batches_are_padded_and_halved_to_fit(gpu, doubler):
    network, x = on_gpu(doubler), noise(19, 5)
    for gpu.memory, batches in ((99, [16, 4]), (5, [4] * 5)):
        gpu.batches.clear()
        np.testing.assert_array_equal(network(x)[0], 2 * x)
        assert gpu.batches == batches
    gpu.memory = 0
    with pytest.raises(DeviceError, match="too little free memory"):
        network(x)


def test_small_pictures_go_in_larger_batches_with_an_engine_of_their_own(gpu, tmp_path):
    path = networks.save(tmp_path / "net.onnx", "g (float[1, 3, h, w] x) => (float[] y) { y = Add(x, x) }")
    gpu.memory, x = 300, noise(300, 3, 32, 32)
    network = on_gpu(path, "tensorrt")
    np.testing.assert_array_equal(network(x)[0], 2 * x)
    assert gpu.batches[-2:] == [256, 64]
    assert [one[TENSORRT]["trt_profile_max_shapes"] for one in gpu.opened] == ["x:16x3x1024x1024", "x:256x3x192x192"]


@pytest.mark.parametrize("backend", ["onnxruntime", "tensorrt"])
def test_arrays_on_the_gpu_are_bound_in_place(gpu, doubler, shim, backend):
    network, x = on_gpu(doubler, backend, precision="auto"), noise(19, 40)
    inputs = upload(shim.device, [x, np.full_like(x, np.inf)])
    shim.count_afresh()
    (y,) = network(inputs[0])
    assert isinstance(y, DeviceArray) and gpu.bound == ["cuda"] * 4
    assert shim.uploaded + shim.downloaded < x[0].nbytes  # the rows that pad a batch, and the flag for an overflow
    np.testing.assert_allclose(y, 2 * x, rtol=2e-3)
    with pytest.raises(DeviceError, match="overflows"):
        network(inputs[1])
    np.testing.assert_array_equal(Network(doubler, CPU)(inputs[0])[0], 2 * x)


def test_waiting_threads_share_a_batch(gpu, doubler):
    network, inputs = on_gpu(doubler), [noise(1, 5 + seed % 2, seed=seed) for seed in range(9)]
    gpu.batches.clear()
    with ThreadPoolExecutor(9) as pool:
        with network._session._gpu_lock:
            results = pool.map(network, inputs)
            while len(network._session._waiting) < 9:
                threading.Event().wait(0.001)
        assert all(np.array_equal(y, 2 * x) for x, (y,) in zip(inputs, results, strict=True))
    assert sorted(gpu.batches) == [4, 8]


def test_a_graph_that_interleaves_a_batch_runs_a_picture_at_a_time(gpu, tmp_path):
    text = "g (float[1, 6] x) => (float[] y) { t = Transpose(x) y = Reshape(t, s) }"
    network, inputs = on_gpu(networks.save(tmp_path / "net.onnx", text, s=[-1, 1])), noise(3, 1, 6)
    for x, (y,) in zip(inputs, network.each([[x] for x in inputs]), strict=True):
        np.testing.assert_array_equal(y[..., 0], x)


@pytest.mark.skipif(count_gpus() > 0, reason="there is a GPU")
def test_cuda_without_a_gpu(doubler):
    with pytest.raises(DeviceError, match="no GPU is visible"):
        on_gpu(doubler)


def test_doctor_tells_absent_from_broken(gpu, tmp_path, monkeypatch):
    gpu.providers = []
    for name in ("INSEARCH_MODELS", "HF_HUB_CACHE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / YUNET.name).write_bytes(b"half a download")
    monkeypatch.setattr("importlib.metadata.packages_distributions", lambda: {"onnxruntime": ["ort", "ort-gpu"]})
    found = {finding.part: f"{finding.state}: {finding.detail}" for finding in doctor.examine("auto")}
    assert found["SFace"].startswith("absent") and SFACE.url in found["SFace"]
    assert found["YuNet"].startswith(f"broken: {tmp_path / YUNET.name} is damaged")
    assert found["onnxruntime wheels"].startswith("broken: ort and ort-gpu overwrite each other")
    assert found["cuda, tensorrt"].startswith("absent: this ONNX Runtime is built for the CPU only")


@pytest.mark.parametrize("backend", ["onnxruntime", "tensorrt", "torch"])
def test_a_real_gpu_agrees_with_the_cpu(tmp_path, backend):
    if not count_gpus() or dict(doctor._gpu_backends())[backend].state != "ok":
        pytest.skip(f"no GPU with {backend}")
    text = "g (float[1, 3, h, w] x) => (float[] y) { c = Conv<pads = [1, 1, 1, 1]>(x, k) y = Relu(c) }"
    path, x = networks.save(tmp_path / "net.onnx", text, k=(8, 3, 3, 3)), noise(19, 3, 64, 96)
    network = on_gpu(path, backend, precision="auto")
    for run in range(8):  # torch replays a CUDA graph from the fourth on
        given = upload(real_gpu(), [run * x / 8])[0] if run % 2 else run * x / 8
        np.testing.assert_allclose(network(given)[0], Network(path, CPU)(given)[0], atol=0.03)


GRAPHS = [
    (17, "y = Conv<pads = [0, 1, 2, 1], strides = [2, 1], dilations = [1, 2], group = 2>(x, kernel, four)"),
    (17, 'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2], group = 2>(x, kernel)'),
    (17, "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)"),
    (17, "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x)"),
    (17, "y = AveragePool<kernel_shape = [3, 3], pads = [1, 0, 1, 1]>(x)"),
    (17, "v = Abs(four) b = BatchNormalization(x, four, four, four, v) y = PRelu(b, slopes)"),
    (11, "p = GlobalAveragePool(x) f = Flatten(p) d = Dropout(f) y = Gemm<transB = 1, alpha = 2.0>(d, square, four)"),
    (11, 'y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, none, twice)'),
    (17, 'y = Resize<mode = "linear">(x, , twice)'),
    (17, 'y = Resize<mode = "cubic">(x, , twice)'),
    (9, "y = Upsample(x, twice)"),
    (
        11,
        "s = Shape(x) n = Gather(s, zero) u = Unsqueeze<axes = [0]>(n) t = Concat<axis = 0>(u, last) y = Reshape(x, t)",
    ),
    (11, "y = Softmax<axis = 2>(x)"),
    (
        17,
        "t = Transpose<perm = [0, 2, 3, 1]>(x) n = LayerNormalization(t, four, four) m = MatMul(n, square) y = Erf(m)",
    ),
    (18, "a, b = Split<axis = 1, num_outputs = 2>(x) h = HardSigmoid(a) m = Mul(h, b) y = ReduceMean(m, last)"),
    (17, "y = Slice(x, last, two, last, last)"),
    (17, "p = Pad(x, pads) l = LeakyRelu(p) y = Clip(l, , half)"),
    (17, "g = Gather<axis = 2>(x, last) y = Gather<axis = -1>(g, zero)"),
    (20, "g = Gelu(x) s = Shape(g) e = Expand(half, s) y = Sub(g, e)"),
]


@pytest.mark.parametrize(("opset", "nodes"), GRAPHS)
def test_torch_agrees_with_onnx_runtime(tmp_path, opset, nodes):
    pytest.importorskip("torch")
    weights = {"kernel": (4, 2, 3, 3), "four": (4,), "slopes": (4, 1, 1), "square": (4, 4), "none": (0,)}
    weights |= {"twice": np.float32([1, 1, 2, 2]), "half": np.float32(0.5), "pads": [0, 0, 1, 2, 0, 0, 3, 0]}
    text = f"g (float[1, 4, 7, 10] x) => (float[] y) {{ {nodes} }}"
    path, x = (
        networks.save(tmp_path / "net.onnx", text, opset, zero=0, last=[-1], two=[2], **weights),
        noise(3, 4, 7, 10),
    )
    np.testing.assert_allclose(Network(path, TORCH)(x)[0], Network(path, CPU)(x)[0], atol=1e-4)


@pytest.mark.parametrize(("file", "free_axes", "shape"), [(YUNET, (0, 2, 3), (64, 96)), (SFACE, (0,), (112, 112))])
def test_torch_runs_the_face_models(shared_data, file, free_axes, shape):
    pytest.importorskip("torch")
    path, x = shared_data.parent / "models" / file.name, 128 + 40 * noise(3, 3, *shape)
    for got, wanted in zip(*(Network(path, one, free_axes=free_axes)(x) for one in (TORCH, CPU)), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-3)


@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
def test_half_precision_bears_tiny_variances(gpu, tmp_path, monkeypatch, backend):
    if backend == "torch":
        pytest.importorskip("torch")
        start = Network._torch
        monkeypatch.setattr(Network, "_torch", lambda network, _, *more: start(network, "cpu", *more))
    text = """g (float[1, 2, 3, 3] x) => (float[] y) {
        c = Conv(x, kernel)
        y = BatchNormalization<epsilon = 1e-20>(c, two, two, mean, variance) }"""
    weights = {"kernel": 1e-8 * noise(2, 2, 1, 1), "mean": 1e-8 * noise(2), "variance": np.float32([1e-16, 4e-16])}
    path, x = networks.save(tmp_path / "net.onnx", text, two=(2,), **weights), noise(2, 2, 3, 3)
    np.testing.assert_allclose(on_gpu(path, backend, precision="auto")(x)[0], Network(path, CPU)(x)[0], atol=0.01)
