import numpy as np
import pytest

from insearch.retrieval.greatest import distinct, greatest
from insearch.retrieval.shots import best_rows


@pytest.mark.parametrize("seed", range(30))
def test_each_shot_gets_its_first_best_row(seed):
    random = np.random.default_rng(seed)
    keys = np.concatenate([np.sort(random.integers(40, size=random.integers(30))) for _ in range(3)])
    values = random.choice([-np.inf, np.nan, -1, 0, 2], len(keys)).astype(random.choice(["f4", "f8"]))
    shots = distinct(drawn := random.integers(45, size=random.integers(30)))
    assert shots.tolist() == sorted(set(drawn.tolist()))
    rows = [[row for row, key in enumerate(keys) if key == shot and values[row] > -np.inf] for shot in shots]
    assert best_rows(keys, values, shots).tolist() == [max(own, key=values.__getitem__, default=-1) for own in rows]


@pytest.mark.parametrize("size", [0, 5, 100_000])
@pytest.mark.parametrize("above", [0, -np.inf])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_equal_scores_come_by_row_however_many_are_asked_for(size, above, dtype):
    values = np.random.default_rng(size).normal(0, 9, size).round().astype(dtype)  # with zeros of both signs
    ordered = [row for row in np.argsort(-values, kind="stable").tolist() if values[row] > above]
    for count in (0, 1, 3, 3000, size):
        assert greatest(values, count, above).tolist() == ordered[:count]
