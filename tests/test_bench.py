import json
import subprocess
import sys


def test_a_quick_suite_is_reported_beside_its_peer():
    command = [sys.executable, "-m", "insearch.bench", "graph", "--quick", "--json", "--device", "cpu"]
    result = json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    ours, peer = result["suites"]["graph"][:2]
    assert result["hardware"]["threads"] >= 1 and "insearch" in ours["method"] and "NumPy" in peer["method"]
    assert abs(peer["our_lead"] * ours["seconds"] / peer["seconds"] - 1) < 1e-9
