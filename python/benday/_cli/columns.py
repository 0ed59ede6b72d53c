"""Works out which row of a table is its header, and which columns hold texts and labels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from benday._checks import Error
from benday._cli.labels import as_number, class_indices, label_key
from benday._cli.output import listed
from benday._cli.records import Record

# In order of preference.
_LABEL_NAMES = ["label", "labels", "class", "target", "category", "sentiment", "intent"]
_TEXT_NAMES = [
    ("text", "textpair"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    *[(name,) for name in ["text", "sentence", "review", "content", "comment", "message", "body"]],
]
_MAX_TITLE_ROWS = 10
_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Layout:
    """What the user has said about a table. The rest is inferred."""

    text_columns: Sequence[str] = ()
    label_column: str | None = None
    header: bool | None = None


@dataclass(frozen=True)
class Columns:
    texts: list[int]
    label: int | None


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


def _filled(record: Record) -> list[str]:
    return [cell.strip() for cell in record.fields if cell.strip()]


def _sample(rows: Sequence[Record]) -> Sequence[Record]:
    """From all over the file, which may be sorted by label."""
    return rows[:: len(rows) // _SAMPLE_ROWS + 1]


def names_text(record: Record) -> bool:
    """Whether it has one of the usual names of a column of texts."""
    return any(set(names) <= set(map(_key, record.fields)) for names in _TEXT_NAMES)


def find_header(records: Sequence[Record], layout: Layout) -> int | None:
    """The position of the record that names the columns. Any before it are a title."""
    if layout.header is False:
        return None
    numbers = _filled(records[0])
    if len(numbers) > 1 and numbers == [str(index) for index in range(len(numbers))]:
        return 0  # As pandas names columns.
    given = [name for name in [*layout.text_columns, layout.label_column] if name]
    known = {_key(name) for name in given if not name.isdecimal()}
    known.update(_LABEL_NAMES, *_TEXT_NAMES)
    candidates = range(min(len(records), _MAX_TITLE_ROWS))
    for index in candidates:
        cells, below = _filled(records[index]), _sample(records[index + 1 :])
        if _holds_data(records[index], below):
            break
        wide_enough = len(cells) > 1 or 2 * sum(len(_filled(row)) > 1 for row in below) <= len(
            below
        )
        if wide_enough and known.intersection(map(_key, cells)):
            return index
    first = next((index for index in candidates if len(_filled(records[index])) > 1), 0)
    if layout.header:
        return first
    if _looks_like_names(records[first], _sample(records[first + 1 :])):
        # Under a row that only groups the columns, the names are in the next.
        grouped = first + 2 < len(records) and not all(records[first].fields)
        rest = _sample(records[first + 2 :])
        full = grouped and len(_filled(records[first + 1])) > len(_filled(records[first]))
        return first + 1 if full and _looks_like_names(records[first + 1], rest) else first
    return None


def _holds_data(record: Record, below: Sequence[Record]) -> bool:
    """Whether it shares a value, presumably a label, with a row below that is not its repeat."""
    cells = _filled(record)
    keys = set(map(label_key, cells))
    return len(cells) > 1 and any(
        not keys.isdisjoint(map(label_key, other)) and other != cells
        for other in map(_filled, below)
    )


def _looks_like_names(record: Record, below: Sequence[Record]) -> bool:
    cells = _filled(record)
    if len(cells) < 2 or not below or _holds_data(record, below):
        return False
    if any(as_number(cell) is not None for cell in cells):
        return False
    over_numbers = any(
        sum(as_number(_filled(row)[end]) is not None for row in below) > 0.75 * len(below)
        for end in (0, -1)
    )
    over_classes = any(
        min(Counter(label_key(_filled(row)[end]) for row in below).values()) >= 5 for end in (0, -1)
    )
    # Over classes that all recur, a label of its own is telling, so a name may be a few words.
    name = r"[\w.-]+( \w+){0,3}" if over_classes else r"\w[\w.-]*"
    return over_numbers or all(re.fullmatch(name, cell) for cell in cells)


def _position(column: str, names: Sequence[str], width: int) -> int:
    keys = [_key(name) for name in names]
    if _key(column) in keys:
        return keys.index(_key(column))
    if column.isdecimal() and 1 <= int(column) <= width:
        return int(column) - 1
    choices = listed(names) if names else f"numbered 1 to {width}"
    raise Error(f"there is no column '{column}'; the columns are {choices}")


def find_columns(
    rows: Sequence[Record],
    names: Sequence[str],
    width: int,
    layout: Layout,
    classes: list[str] | None,
) -> Columns:
    """With `classes`, labels are optional, and a column of those classes is taken for them."""
    if len(layout.text_columns) > 2:
        raise Error("--text-column can be given once, or twice for pairs")
    texts = [_position(column, names, width) for column in layout.text_columns]
    label = _position(layout.label_column, names, width) if layout.label_column else None
    if label in texts:
        raise Error("one column cannot be both the text and the label")
    keys = ["" if i == label or i in texts else _key(name) for i, name in enumerate(names)]
    if not texts:
        found = next((group for group in _TEXT_NAMES if set(group) <= set(keys)), ())
        texts = [keys.index(name) for name in found]
    if label is None:
        label = next((keys.index(name) for name in _LABEL_NAMES if name in keys), None)

    sample = _sample(rows)
    if width == 2:  # Unquoted delimiters in a text leave the label at one end.
        table = [[row.fields[0], row.fields[-1]] for row in sample if len(row.fields) > 1]
    else:
        table = [row.fields for row in sample if len(row.fields) >= width]
    free = {
        index: cells
        for index in range(width)
        if index != label and index not in texts
        if (cells := [row[index].strip() for row in table if row[index].strip()])
    }
    if label is None:
        label = _guess_label(free, bool(texts), classes)
        if label is None and classes is None:
            columns = f" of {listed(names)}" if names else ""
            raise Error(f"cannot tell which column{columns} has the labels; use --label-column")
    if not texts:
        texts = [_guess_text({index: cells for index, cells in free.items() if index != label})]
    return Columns(texts, label)


def _guess_label(
    columns: dict[int, list[str]], has_text: bool, classes: list[str] | None
) -> int | None:
    if len(columns) < (1 if has_text else 2):
        return None
    keys = {index: list(map(label_key, cells)) for index, cells in columns.items()}
    if classes:
        known = class_indices(classes)
        likely = [i for i in keys if 2 * sum(key in known for key in keys[i]) > len(keys[i])]
    elif len(columns) == (1 if has_text else 2):
        return min(columns, key=lambda i: (len(set(keys[i])), sum(map(len, columns[i]))))
    else:
        likely = [i for i in keys if 1 < len(set(keys[i])) <= max(2, len(keys[i]) / 2)]
    return likely[0] if len(likely) == 1 else None


def _guess_text(columns: dict[int, list[str]]) -> int:
    prose = [i for i, cells in columns.items() if 2 * sum(" " in c for c in cells) > len(cells)]
    words = [i for i, cells in columns.items() if any(as_number(c) is None for c in cells)]
    for likely in (prose, words):
        if len(likely) == 1:
            return likely[0]
    raise Error("cannot tell which column has the text; use --text-column, twice for pairs")
