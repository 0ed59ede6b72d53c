"""Quantities as people read them."""


def duration(seconds: float) -> str:
    for unit, size in [("s", 1.0), ("ms", 1e-3), ("us", 1e-6)]:
        if seconds >= size:
            return f"{seconds / size:,.2f} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def size(count: int) -> str:
    for unit, factor in [("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)]:
        if count >= factor:
            return f"{count / factor:.1f} {unit}"
    return f"{count} B"


def share(part: float, whole: float) -> str:
    return f"{part / whole if whole else 0:.1%}"
