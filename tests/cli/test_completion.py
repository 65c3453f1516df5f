import importlib.metadata
import os
import shutil
import subprocess
import sys

import pytest

from insearch.cli import completion
from insearch.cli.commands import app
from insearch.common import extras
from insearch.config import BUILT_IN, DEFAULT, PAPERS


def offered(line):
    from click.shell_completion import ShellComplete

    *words, typed = line.split(" ")
    return [(item.type, item.value) for item in ShellComplete(app, {}, "insearch", "").get_completions(words, typed)]


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("sea", ["search"]),
        ("concept tr", ["train"]),
        ("search --per", ["--person"]),
        ("index --preset or", ["orange2013", "orange2013-concepts"]),
        ("index --set nonsense --channels words,s", ["words,scene", "words,speech"]),
        (
            "search --channels scene,speech,",
            [f"scene,speech,{name}" for name in ("words", "faces", "description", "ocr", "embedding")],
        ),
        ("demo --device c", ["cpu", "cuda"]),
    ],
)
def test_names_are_completed(line, wanted):
    assert offered(line) == [("plain", name) for name in wanted]


@pytest.mark.parametrize("line", ["index a", "search --index a", "search --object a", "search --place a", "eval run a"])
def test_paths_are_left_to_the_shell(line):
    assert offered(line) == [("file", "a")]


def test_the_names_are_those_of_the_presets():
    assert set(completion.PRESETS) == {*BUILT_IN, *PAPERS}
    assert set(completion.CHANNELS) == set(DEFAULT.channels)


@pytest.fixture
def shell(tmp_path):
    """Runs a script with `insearch` on the PATH, which fails if it imports NumPy."""
    program = tmp_path / "insearch"
    lines = [f"import sys; sys.path[:] = {sys.path!r}; sys.modules['numpy'] = None", "from insearch.cli import main"]
    program.write_text("\n".join([f"#!{sys.executable}", *lines, "main()"]))
    program.chmod(0o755)

    def run(name, script):
        if not shutil.which(name):
            pytest.skip(f"{name} isn't installed")
        env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)}
        return subprocess.check_output([name, "-c", script], env=env, cwd=tmp_path, text=True, timeout=120).split()

    return run


def test_bash(shell):
    script = """eval "$(insearch completion bash)"; COMP_WORDS=(insearch index --threads 2 --preset p); COMP_CWORD=5
        _insearch_completion insearch; echo "${COMPREPLY[@]}" """
    assert shell("bash", script) == ["pku2018"]


def test_zsh(shell):
    script = """compdef() { :; }; compadd() { print -l -- ${(P)@[-1]}; }; eval "$(insearch completion zsh)"
        words=(insearch index --preset p); CURRENT=4; _insearch_completion; true"""
    assert shell("zsh", script) == ["pku2018"]


def test_fish(shell, tmp_path):
    (tmp_path / "cat.jpg").touch()
    script = "insearch completion fish | source; complete -C 'insearch index --channels words,f'"
    assert shell("fish", f"{script}; complete -C 'insearch search --object ca'") == ["words,faces", "cat.jpg"]


@pytest.mark.parametrize(("pip", "command"), [(True, "{} -m pip install"), (False, "uv pip install --python {}")])
def test_advice_on_an_extra_names_its_packages_and_an_installer_that_is_there(monkeypatch, pip, command):
    required = ["numpy>=2", 'fastapi>=1; extra == "serve"', "a[b]<3; extra == 'serve'", 'ray; extra == "server"']
    monkeypatch.setattr(importlib.metadata, "requires", lambda _: required)
    monkeypatch.setattr("importlib.util.find_spec", lambda _: pip)
    monkeypatch.setattr("sys.executable", "/my env/python")
    assert extras.install("serve").endswith(command.format("'/my env/python'") + " 'fastapi>=1' 'a[b]<3'")
