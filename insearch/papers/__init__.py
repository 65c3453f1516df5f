"""The published systems, as presets. docs/reference/papers.md says how to run them.

Besides the usual segments, they store these kinds:
- `lengths` (`pku2018`): `shots` (key, generation, features), and the `lengths` of each bag without and with closeness.
  A bag's segments name their detector and descriptor in the fact `pair`.
- `similes` (`orange2013`): `blocks`, `weights`, `biases`, and the outputs for the 50 `negatives`.
- `srcnn` (`pku2018`): `kernel0` to `kernel2`, and `bias0` to `bias2`.
- `model` (`orange2013-concepts`): a concept's SVMs, their held-out `decisions`, any detector, and the `documents` that
  they learned from. `semantic/store.py` describes that preset's features.
"""

import importlib
import importlib.util
from typing import Any

from insearch.common.extras import install
from insearch.errors import ModelError


def needed(module: str, purpose: str) -> Any:
    """A module of the `papers` extra. Raises `ModelError`, which says how to get it, if it isn't installed."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ModelError(f"{purpose} needs {error.name or module}", advice=install("papers")) from error


def check_installed(package: str, purpose: str) -> None:
    """As `needed`, without the time that importing takes."""
    if importlib.util.find_spec(package) is None:
        needed(package, purpose)
