"""What PrintTensor shows."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from benday._arrays import Array

_FLOAT_FORMATS = {1: "f", 2: "e"}


@dataclass(frozen=True)
class Printed:
    title: str
    result: str
    style: Mapping[str, Any]  # The node's attributes.

    def show(self, array: Array) -> None:
        get = self.style.get
        digits, kind = get("digits", 8), _FLOAT_FORMATS.get(get("floatFormat", 0))
        text = np.array2string(
            array,
            max_line_width=get("maxLineWidth", 75) or sys.maxsize,
            precision=digits,
            separator=get("separator", " "),
            formatter={"float_kind": lambda x: f"{x:.{digits}{kind}}"} if kind else None,
            threshold=get("summariseThreshold", 1000) or sys.maxsize,
            edgeitems=get("edgeItems", 3),
        )
        brackets = {"[": get("openBracket", "["), "]": get("closeBracket", "]")}
        print(f"{self.title}: {text.translate(str.maketrans(brackets))}", file=sys.stderr)
