"""What the shell offers. The names are listed here, since the presets are too slow to import at each key."""

from collections.abc import Callable, Sequence

import click
from click.shell_completion import BashComplete, CompletionItem, FishComplete, ZshComplete

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]

PRESETS = ("default", "full", "orange2013", "orange2013-concepts", "pku2018")
CHANNELS = ("words", "scene", "faces", "speech", "description", "ocr", "embedding")
DEVICES = ("auto", "cpu", "cuda")
SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


def script(shell: str, app: click.Command) -> str:
    text = SHELLS[shell](app, {}, "insearch", "_INSEARCH_COMPLETE").source()
    return text.replace('string split ","', 'string split -m 1 ","')  # click's would cut a list of channels short


def one_of(names: Sequence[str]) -> Completer:
    return lambda _context, _parameter, typed: [CompletionItem(name) for name in names if name.startswith(typed)]


def channels(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    from importlib.metadata import entry_points

    *chosen, last = typed.split(",")
    known = dict.fromkeys([*CHANNELS, *sorted(entry_points(group="insearch.channels").names)])
    names = [name for name in known if name.startswith(last) and name not in chosen]
    return [CompletionItem(",".join([*chosen, name])) for name in names]


def paths(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]
