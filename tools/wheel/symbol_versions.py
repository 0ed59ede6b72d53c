"""Gives the symbol versions of private libraries names of their own.

A need for GLIBCXX_3.4.30 reads as one for the system's libstdc++, whichever file it names, and
`auditwheel` judges a wheel's tag by those names. patchelf cannot change them.
"""

import struct
from collections.abc import Collection, Iterator
from pathlib import Path

DEFINITIONS, NEEDS = 0x6FFFFFFD, 0x6FFFFFFE  # Types of section.
NAMES_THE_FILE = 1  # A flag of a definition.


def elf_hash(name: bytes) -> int:
    value = 0
    for byte in name:
        value = (value << 4) + byte & 0xFFFFFFFF
        value = (value ^ value >> 24 & 0xF0) & 0x0FFFFFFF
    return value


class Library:
    """The bytes of a 64-bit, little-endian ELF file."""

    def __init__(self, path: Path) -> None:
        self.bytes = bytearray(path.read_bytes())

    def number(self, code: str, at: int) -> int:
        return int(struct.unpack_from(f"<{code}", self.bytes, at)[0])

    def text(self, at: int) -> bytes:
        return bytes(self.bytes[at : self.bytes.index(0, at)])

    def sections(self, kind: int) -> Iterator[tuple[int, int]]:
        """Where each starts, and where its strings do."""
        table, size = self.number("Q", 40), self.number("H", 58)
        for header in range(table, table + size * self.number("H", 60), size):
            if self.number("I", header + 4) == kind:
                strings = table + size * self.number("I", header + 40)
                yield self.number("Q", header + 24), self.number("Q", strings + 24)

    def chain(self, entry: int, link: int) -> Iterator[int]:
        """Entries that each have the distance to the next at byte `link`."""
        yield entry
        while distance := self.number("I", entry + link):
            entry += distance
            yield entry

    def rename(self, name_at: int, hash_at: int) -> None:
        """In place, so the name keeps its length: what precedes its number goes to lower case."""
        family, mark, rest = self.text(name_at).partition(b"_")
        name = family.lower() + mark + rest
        self.bytes[name_at : name_at + len(name)] = name
        struct.pack_into("<I", self.bytes, hash_at, elf_hash(name))


def rename_versions(path: Path, private: Collection[str]) -> None:
    """Those that the file needs from `private` libraries, and its own if it is one of them."""
    library = Library(path)
    for start, strings in library.sections(NEEDS):
        for need in library.chain(start, 12):
            if library.text(strings + library.number("I", need + 4)).decode() not in private:
                continue
            for version in library.chain(need + library.number("I", need + 8), 12):
                library.rename(strings + library.number("I", version + 8), version)
    for start, strings in library.sections(DEFINITIONS) if path.name in private else ():
        for version in library.chain(start, 16):
            if not library.number("H", version + 2) & NAMES_THE_FILE:
                names = version + library.number("I", version + 12)
                library.rename(strings + library.number("I", names), version + 8)
    path.write_bytes(library.bytes)
