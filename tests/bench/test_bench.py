import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "bench"


def test_a_quick_suite_is_reported_beside_its_peer():
    command = [sys.executable, "-m", "insearch.bench", "graph", "--quick", "--json", "--device", "cpu"]
    result = json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    ours, peer = result["suites"]["graph"][:2]
    assert result["hardware"]["threads"] >= 1 and "insearch" in ours["method"] and "NumPy" in peer["method"]
    assert abs(peer["our_lead"] * ours["seconds"] / peer["seconds"] - 1) < 1e-9


@pytest.mark.parametrize("name", sorted(path.stem for path in SCRIPTS.glob("*.py")))
def test_a_script_finds_what_it_takes_from_the_package(name):
    code = f"import sys; sys.path[1:1] = [{str(SCRIPTS)!r}]; import {name}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if absent := re.search(r"No module named '(?!insearch)(\w+)", done.stderr):
        pytest.skip(f"its peer {absent[1]} isn't installed")
    assert done.returncode == 0, done.stderr
