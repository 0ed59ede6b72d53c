"""Built-in plugins get the interface that a stranger's gets, and the core knows none of them."""

import os
import re
from pathlib import Path

PUBLIC = set(os.environ["PUBLIC_HEADERS"].split())
SOURCES = os.environ["PLUGIN_SOURCES"].split()
GENERATED = {"core/plugin/interface_hash.h"}


def includes(file):
    found = re.findall(r'^#include "(.+)"', Path(file).read_text(), re.MULTILINE)
    return {
        name
        for name in found
        if not name.startswith(("absl/", "re2/", "hwy/", "nlohmann/", "oneapi/"))
    }


def owner(file):
    """Such as patterns/memory. What lies beside those folders belongs to no plugin."""
    parts = Path(file).parts
    return parts[:2] if len(parts) > 2 else None


def test_a_plugin_includes_only_public_headers_and_its_own():
    assert {"backends/cpu/simd/gemm.cc", "patterns/shard/shard.cc", "patterns/step.cc"} <= {
        *SOURCES
    }
    strays = {
        (file, header)
        for file in SOURCES
        for header in includes(file) - PUBLIC - GENERATED
        if "/" in header and (owner(header) is None or owner(header) != owner(file))
    }
    assert not strays


def test_public_headers_include_no_others():
    assert "core/ir/graph.h" in PUBLIC
    assert not {(file, each) for file in PUBLIC for each in includes(file) - PUBLIC - GENERATED}
