import signal
import threading
import time

import numpy as np
import pytest

from insearch.native.dense import DenseSegment, DenseTable
from insearch.native.device import CPU, side_by_side


def test_calls_run_at_once_and_come_back_in_order(use_threads):
    use_threads(3)
    together = threading.Barrier(3, timeout=60)
    assert side_by_side([lambda at=at: (together.wait(), at)[1] for at in range(3)]) == [0, 1, 2]
    use_threads(1)
    assert set(side_by_side([threading.get_ident] * 20)) == {threading.get_ident()}


def test_an_error_on_another_thread_reaches_the_caller(use_threads):
    use_threads(2)
    caller, together = threading.get_ident(), threading.Barrier(2, timeout=60)

    def call():
        together.wait()
        if threading.get_ident() != caller:
            raise KeyError("elsewhere")

    with pytest.raises(KeyError, match="elsewhere"):
        side_by_side([call, call])


def test_ctrl_c_stops_the_kernels_of_a_call_on_another_thread(use_threads):
    use_threads(2)
    table = DenseTable([DenseSegment(np.ones((64, 128), np.int8), np.ones(64, np.float32), CPU)], CPU)
    caller, together, finished = threading.get_ident(), threading.Barrier(2, timeout=60), []

    def call():
        together.wait()
        if threading.get_ident() != caller:
            time.sleep(0.2)  # the caller has nothing left to do but wait
            signal.pthread_kill(caller, signal.SIGINT)
            for _ in range(3000):
                table.products(np.ones((1, 128)))
                time.sleep(0.01)
            finished.append(True)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        side_by_side([call, call])
    signal.signal(signal.SIGINT, before)
    assert not finished


@pytest.mark.parametrize("threads", [2, 5])
def test_kernels_within_calls_within_calls_from_several_threads(threads, use_threads):
    use_threads(threads)
    random = np.random.default_rng(0)
    codes, query = random.integers(-9, 9, (40_000, 128), np.int8), np.ones((1, 128))
    table = DenseTable([DenseSegment(codes, np.ones(len(codes), np.float32), CPU)], CPU)
    results = []

    def nested(depth):
        return sum(side_by_side([lambda: nested(depth - 1)] * 3)) if depth else table.products(query)[:, 0]

    callers = [threading.Thread(target=lambda: results.append(nested(3))) for _ in range(3)]
    for step in ("start", "join"):
        for caller in callers:
            getattr(caller, step)()
    np.testing.assert_allclose(results, [27 * codes.sum(axis=1)] * 3, rtol=1e-3)
