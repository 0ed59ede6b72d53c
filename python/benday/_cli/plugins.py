"""List what is registered, and by which plugin."""

import argparse
import shutil
import textwrap
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benday import _native
from benday._cli.output import print_json

_HEADING_WIDTH = 17


@dataclass
class _Plugin:
    name: str
    path: str
    built_in: bool
    provides: dict[str, list[str]] = field(default_factory=dict)  # Names, by kind.


def _plugins() -> list[_Plugin]:
    """Those from outside come last, where a terminal leaves them in view."""
    found: dict[str, _Plugin] = {}
    built_in = _native.built_in_plugins()
    for kind, name, path in _native.registry_entries():
        short = Path(path).name.removeprefix("libbenday_").removesuffix(".so")
        plugin = found.setdefault(path, _Plugin(short, path, path in built_in))
        plugin.provides.setdefault(kind, []).append(name)
    return sorted(found.values(), key=lambda each: (not each.built_in, each.name, each.path))


def _print(plugin: _Plugin) -> None:
    print(f"{plugin.name} ({'built in' if plugin.built_in else plugin.path})")
    for kind, names in plugin.provides.items():
        lines = textwrap.fill(
            ", ".join(names),
            width=shutil.get_terminal_size().columns,
            initial_indent=f"  {kind}".ljust(_HEADING_WIDTH),
            subsequent_indent=" " * _HEADING_WIDTH,
            break_long_words=False,
            break_on_hyphens=False,
        )
        print(lines)


def execute(args: argparse.Namespace) -> None:
    plugins = _plugins()
    if args.json:
        print_json({"plugins": [asdict(plugin) for plugin in plugins]})
    else:
        for plugin in plugins:
            _print(plugin)
