"""The release of PopART whose interface this is, and the ops that it has here."""

import hashlib
from dataclasses import dataclass

import benday
from benday import _native

__version__ = f"3.4.0+benday.{benday.__version__}"


def versionString() -> str:
    return __version__


def versionNumber() -> tuple[int, int, int]:
    return 3, 4, 0


def packageHash() -> str:
    return hashlib.sha256(__version__.encode()).hexdigest()[:10]


@dataclass(frozen=True, order=True)
class OperatorIdentifier:
    domain: str
    type: str
    version: int


def getSupportedOperations(includeInternal: bool = False) -> list[OperatorIdentifier]:
    """The internal ones are those of the IR, in the domain "benday"."""
    versions: dict[str, list[int]] = {}
    for domain, type, version in _native.op_versions():
        versions.setdefault(f"{domain or 'onnx'}.{type}", []).append(version)
    found = []
    for key in (name for kind, name, _ in _native.registry_entries() if kind == "op"):
        domain, _, type = key.rpartition(".")
        if type[0].isupper():
            domain = "ai.onnx" if domain == "onnx" else domain
            found += [OperatorIdentifier(domain, type, each) for each in versions.get(key, [1])]
        elif includeInternal:
            found.append(OperatorIdentifier("benday", key, 1))
    return sorted(found)
