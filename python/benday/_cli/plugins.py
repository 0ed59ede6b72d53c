"""List what is registered, and by which plugin."""

import argparse
import itertools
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


@dataclass
class _Pass:
    name: str
    section: str
    after: list[str]
    before: list[str]
    required: bool
    summary: str


def _show_passes(device: str, as_json: bool) -> None:
    passes = [_Pass(*fields) for fields in _native.passes(device.partition(":")[0])]
    if as_json:
        print_json({"passes": [asdict(each) for each in passes]})
        return
    width = max((len(each.name) for each in passes), default=0)
    for section, its in itertools.groupby(passes, lambda each: each.section):
        print(section)
        for each in its:
            print(f"  {each.name:{width}}  {each.summary}".rstrip())


def execute(args: argparse.Namespace) -> None:
    if args.passes is not None:
        _show_passes(args.passes, args.json)
        return
    plugins = _plugins()
    if args.json:
        print_json({"plugins": [asdict(plugin) for plugin in plugins]})
    else:
        for plugin in plugins:
            _print(plugin)
