"""Habits of PopART that real programs rely on, and that are unsafe as defaults."""

import os

_VARIABLE = "BENDAY_POPART_QUIRKS"


def enabled() -> bool:
    return os.environ.get(_VARIABLE) == "1"


def advice(habit: str) -> str:
    return f"PopART {habit}; for a program that relies on that, set {_VARIABLE}=1"
