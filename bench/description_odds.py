"""Fits a description's odds: python bench/description_odds.py CAPTIONS CLASSES [HELD_OUT] [--work DIR]

CAPTIONS is as in description.py. CLASSES has a folder of photos for each class, named as the class is described, and an
empty one for each class that is to be absent. HELD_OUT is like it, and is only scored. It needs scikit-learn.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from description import descriptions, indexed
from sklearn.linear_model import LogisticRegression

from insearch import Index
from insearch.channels.description.odds import BIAS, CONFIDENT, PER_LOG_TOKEN, PER_LOGIT
from insearch.formats.trec import read_judgements
from insearch.models.runtime import Runtime
from insearch.models.siglip.checkpoint import DEFAULT
from insearch.models.siglip.model import Siglip
from insearch.retrieval.vectors import unit

LEAST_LOGIT = -9
"""Pairs below this are nearly all wrong, and are left out so that the fit is good where the verdict is made."""


class Pairs(NamedTuple):
    """For each description and each photo: the logit and the logarithm of the length, and whether they fit."""

    cues: np.ndarray
    right: np.ndarray

    @classmethod
    def of(cls, model: Siglip, texts: list[str], vectors: np.ndarray, right: list[list[bool]]) -> "Pairs":
        logits = model.scale * unit(model.embed_texts(texts)) @ vectors.T + model.bias
        lengths = np.log([[len(model.tokens(text))] for text in texts])
        return cls(np.dstack(np.broadcast_arrays(logits, lengths)), np.array(right))


def captioned(model: Siglip, folder: Path, work: Path) -> Pairs:
    shots, vectors = indexed(folder, work).vectors("description")
    right = [[shot in own for shot in shots] for own in read_judgements(folder / "qrels.txt").values()]
    return Pairs.of(model, descriptions(folder), vectors, right)


def classified(model: Siglip, folder: Path, work: Path) -> Pairs:
    (index := Index.open(work / folder.name, create=True, channels=["description"])).add(folder)
    (shots, vectors), names = index.vectors("description"), sorted(one.name for one in folder.iterdir())
    right = [[shot.startswith(f"{name}/") for shot in shots] for name in names]
    return Pairs.of(model, [name.replace("_", " ") for name in names], vectors, right)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--work", type=Path)
    arguments, model = parser.parse_args(), Siglip(DEFAULT, Runtime())
    with tempfile.TemporaryDirectory() as scratch:
        work, (captions, *classes) = arguments.work or Path(scratch), arguments.folders
        sets = [captioned(model, captions, work), *(classified(model, one, work) for one in classes)]
    cues, right = (np.concatenate([one[at][one.cues[..., 0] > LEAST_LOGIT] for one in sets[:2]]) for at in (0, 1))
    fitted = LogisticRegression(C=1e4).fit(cues, right)
    print("PER_LOGIT, PER_LOG_TOKEN, BIAS =", *np.append(fitted.coef_, fitted.intercept_).round(2))
    print("With the constants in use: confident hits right; right photos confident; descriptions with a wrong one")
    for folder, (cues, right) in zip(arguments.folders, sets, strict=True):
        sure = cues @ [PER_LOGIT, PER_LOG_TOKEN] + BIAS >= CONFIDENT
        print(f"{folder.name}: {right[sure].mean():.1%}; {sure[right].mean():.1%}; {(sure & ~right).any(1).mean():.1%}")


if __name__ == "__main__":
    main()
