"""What every command does when its output fails or Ctrl-C comes, and what it says about GPUs."""

import logging
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from insearch import DeviceError
from insearch.cli.commands import app
from insearch.native import device

COMMANDS = {"click's": ["--help"], "ours": ["completion", "bash"]}


def run(arguments, stdout, code="from insearch.cli import main; main()"):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("arguments", COMMANDS.values(), ids=COMMANDS)
def test_a_full_standard_output_is_one_line(arguments):
    with open("/dev/full", "w") as full:
        done = run(arguments, full)
    assert (done.returncode, done.stderr) == (2, "error: can't write to standard output: No space left on device\n")


@pytest.mark.parametrize("arguments", COMMANDS.values(), ids=COMMANDS)
def test_a_closed_pipe_ends_the_command_quietly(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        done = run(arguments, pipe)
    assert (done.returncode, done.stderr) == (1, "")


@pytest.mark.parametrize(
    "during_import",
    ["interrupt()", "try: interrupt()\n        finally: raise ImportError('initialization failed')", "Finaliser()"],
    ids=["plain", "turned into another error", "in a finaliser"],
)
def test_ctrl_c_during_start_up_gives_no_traceback(during_import):
    code = f"""
import signal, sys
from insearch.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(*_):
    signal.raise_signal(signal.SIGINT)
class Finaliser:
    __del__ = interrupt
def watch(event, arguments):
    if event == "import" and arguments[0] == "click":
        {during_import}
sys.addaudithook(watch)
main()
"""
    done = run(["--version"], subprocess.PIPE, code)
    assert (done.returncode, done.stdout) == (1, "") and done.stderr.strip() in ("Aborted!", "")


@pytest.mark.parametrize(
    ("vendor", "kind", "is_gpu"),
    [("0x10de", "0x030200", True), ("0x10de", "0x040300", False), ("0x8086", "0x030000", False)],
    ids=["NVIDIA's GPU", "NVIDIA's sound", "Intel's GPU"],
)
def test_only_a_machine_with_a_gpu_hears_about_it(archive, tmp_path, monkeypatch, caplog, vendor, kind, is_gpu):
    def no_driver():
        raise DeviceError("no driver")

    (slot := tmp_path / "0000:01:00.0").mkdir()
    (slot / "vendor").write_text(f"{vendor}\n")
    (slot / "class").write_text(f"{kind}\n")
    for name, value in (("PCI_DEVICES", tmp_path), ("DRIVER_FILES", ()), ("gpu", no_driver)):
        monkeypatch.setattr(device, name, value)
    with caplog.at_level(logging.INFO):
        assert device.choose("auto", lambda _: None) is device.CPU
    assert [record.levelname for record in caplog.records] == ["WARNING"] * is_gpu
    done = CliRunner().invoke(app, ["search", "--index", str(archive.index.folder), "--object", str(archive.picture)])
    assert done.exit_code == 0 and ("GPU" in done.output) == is_gpu
