"""The two papers' scores for bags of words."""

import numpy as np

from insearch.papers.bag_store import Bag, Bags
from insearch.retrieval.shots import shot_keys
from insearch.store.segments import SegmentStorage

FEATURES_A_STEP = 1 << 21
"""How many features are read at a time to measure the shots' lengths, which bounds the memory."""


def classic_idf(bags: Bags, generation: int, words: np.ndarray) -> np.ndarray:
    return 1 + np.log(bags.generations[generation].rows / (bags.frequencies(generation, words) + 1.0))


def lucene_scores(bags: Bags, bag: Bag, coordination: bool = True) -> np.ndarray:
    """Equation 1 of the 2013 paper for each keyframe, with the factors of Lucene 4's DefaultSimilarity:

        overlap / clauses * (sum over the clauses of sqrt(tf) * idf ** 2) / sqrt(length) / sqrt(their sum of idf ** 2)

    Each feature of the query is as many clauses as it weighs, and the overlap is those whose word the keyframe has.
    """
    scores = np.zeros(len(bags))
    for generation, query in bag.items():
        words, terms = np.unique(query.words, return_inverse=True)
        clauses = np.bincount(terms, query.weights)
        weights = clauses * classic_idf(bags, generation, words) ** 2
        for found in bags.occurrences(generation, words):
            firsts = np.flatnonzero(np.diff(found.terms << 16 | found.documents, prepend=-1))
            tf, matched = np.diff(firsts, append=len(found.terms)), found.terms[firsts]
            coord = found.sums(clauses[matched], firsts) / clauses.sum() if coordination else 1
            sums = found.sums(np.sqrt(tf) * weights[matched], firsts)
            scores[found.rows] = coord * sums / np.sqrt(weights.sum() * bags.lengths[found.rows])
    return scores


def cosine_shares(bags: Bags, lengths: np.ndarray, bag: Bag, close: bool = True, idf: bool = True) -> np.ndarray:
    """Each keyframe's part of the cosine between the query's bag and its shot's, whose `lengths` it has by row.

    A feature adds its closeness to its word, times the weight of its region. Only the query is weighted by idf, so a
    shot's length doesn't change as the collection grows.
    """
    shares = np.zeros(len(bags))
    for generation, query in bag.items():
        words, terms = np.unique(query.words, return_inverse=True)
        weights = np.bincount(terms, query.weights * (query.closeness if close else 1)).astype(float)
        if idf:
            weights *= np.log1p(bags.generations[generation].rows / np.maximum(bags.frequencies(generation, words), 1))
        weights /= max(float(np.linalg.norm(weights)), 1e-30)
        for found in bags.occurrences(generation, words):
            shares[found.rows] = found.sums(weights[found.terms] * (found.closeness if close else 1))
    return shares / np.maximum(lengths[:, int(close)], 1e-30)


class ShotLengths:
    """The length of each shot's bag, without and with closeness. Those that the storage lacks are worked out.

    A `lengths` segment has a row for each shot in `shots` (its key, generation and features) and in `lengths`.
    """

    def __init__(self, storage: SegmentStorage, bags: Bags) -> None:
        keys, firsts, self._shot_of = np.unique(shot_keys(bags.documents), return_index=True, return_inverse=True)
        features = np.bincount(self._shot_of, bags.lengths).astype(np.int64)
        self._shots = np.column_stack([keys, bags.generation_of[firsts], features])
        self._lengths, known, stored = np.zeros((len(keys), 2), np.float32), np.zeros(len(keys), bool), 0
        for arrays in (segment.load() for segment in storage.segments("lengths")):
            stored += len(arrays["shots"])
            places = np.searchsorted(arrays["shots"][:, 0], keys).clip(max=len(arrays["shots"]) - 1)
            same = (arrays["shots"][places] == self._shots).all(axis=1)
            self._lengths[same], known = arrays["lengths"][places[same]], known | same
        self._changed = not known.all() or stored != len(keys)
        if len(rows := np.flatnonzero(~known[self._shot_of])):
            rows = rows[np.argsort(self._shot_of[rows], kind="stable")]
            steps = (features * ~known).cumsum()[self._shot_of[rows]] // FEATURES_A_STEP
            for some in np.split(rows, np.flatnonzero(np.diff(steps)) + 1):
                self._measure(bags, some)

    def by_row(self) -> np.ndarray:
        return self._lengths[self._shot_of]

    def save(self, storage: SegmentStorage) -> None:
        if self._changed:
            storage.drop(storage.segments("lengths"))
            if len(self._shots):
                storage.add("lengths", {"shots": self._shots, "lengths": self._lengths})

    def _measure(self, bags: Bags, rows: np.ndarray) -> None:
        """Work out the lengths of some shots. `rows` must hold every keyframe of those shots."""
        shots, places = np.unique(self._shot_of[rows], return_inverse=True)
        features = bags.words_of(rows)
        cells, cell_of = np.unique(places.repeat(bags.lengths[rows]) << 32 | features.words, return_inverse=True)
        for column, weights in enumerate((features.weights, features.closeness)):
            self._lengths[shots, column] = np.sqrt(np.bincount(cells >> 32, np.bincount(cell_of, weights) ** 2))


def likeness(bags: Bags, rows: np.ndarray) -> np.ndarray:
    """Short dense vectors for `rows`, whose cosines among themselves are those of the rows' tf-idf bags."""
    import scipy.sparse

    words = bags.generation_of[rows].repeat(bags.lengths[rows]) << 32 | bags.words_of(rows).words
    words, columns = np.unique(words, return_inverse=True)
    idf = np.zeros(len(words))
    for generation in np.unique(words >> 32).tolist():
        own = words >> 32 == generation
        idf[own] = classic_idf(bags, generation, words[own].astype(np.uint32))
    counts = scipy.sparse.csr_array((np.ones(len(columns)), (np.arange(len(rows)).repeat(bags.lengths[rows]), columns)))
    weighted = counts.sqrt() @ scipy.sparse.diags_array(idf)
    products = (weighted @ weighted.T).toarray()
    return np.linalg.cholesky(products + np.diag(1e-6 * products.diagonal()))
