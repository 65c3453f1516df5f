"""Variants of the manual's channel, which test_plugins.py installs beside it."""

import dataclasses

import numpy as np
from colour_channel import ColourChannel

from insearch.channels.base import Scope
from insearch.channels.evidence import Evidence, Findings, odds_by_contrast
from insearch.channels.words.codebook import Codebook
from insearch.native.features import Extractor, FeatureOptions
from insearch.native.geometry import pack_positions
from insearch.native.signed import Probes, selective_kernel
from insearch.retrieval.base import StoreGroup
from insearch.retrieval.postings.raw import Sample
from insearch.retrieval.postings.store import PostingsStore, VocabularyOptions
from insearch.retrieval.vectors import VectorStore


class EverywhereScope(Scope):
    def restrict(self, table, odds):
        return odds


class Careless(ColourChannel):
    """Gives odds for replaced files, and for those outside `within`."""

    def search(self, stored, query, scope):
        return super().search(stored, query, EverywhereScope(scope.kind))


class Undefined(ColourChannel):
    def search(self, stored, query, scope):
        return dataclasses.replace(super().search(stored, query, scope), odds=np.full(len(stored), np.nan))


class Grouped(ColourChannel):
    """Ranks by local features in postings, and reports the cosine of the colours, which it keeps as vectors."""

    def __init__(self, options, runtime):
        self.levels, self.extractor = options.levels, Extractor(FeatureOptions(count=100), runtime.device)
        self.store = StoreGroup([PostingsStore(runtime, Codebook, VocabularyOptions(), 100), VectorStore(runtime)])

    def features(self, pictures):
        return [
            (Sample(found.descriptors, pack_positions(found.frames, max(pixels.shape))), self.histogram(pixels))
            for found, pixels in zip(self.extractor.extract(pictures), pictures, strict=True)
        ]

    def extract(self, frames):
        return self.features(frames.pixels)

    def prepare(self, clause):
        return self.features([clause.targets[0].whole.pixels])

    def search(self, stored, query, scope):
        (postings, vectors), ((sample, colours),) = stored, query
        probes = {}
        for generation, codebook in postings.codebooks.items():
            words, signatures = codebook.encode(sample.descriptors, 1)
            probes[generation] = Probes(words[:, 0], signatures[:, 0], np.ones(len(words)), selective_kernel(44, 4))
        cosines = vectors.cosines(colours)[vectors.rows_of(postings.documents)]

        def explain(rows):
            return Findings(np.zeros(len(rows), bool), details={"cosine": cosines[rows]})

        return Evidence(
            postings.documents, scope.restrict(postings, odds_by_contrast(postings.scores(probes))), explain
        )
