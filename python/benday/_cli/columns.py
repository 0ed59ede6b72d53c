"""Works out which columns of a table hold texts and labels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from benday._checks import Error
from benday._cli.labels import ClassIndex, as_number, label_key
from benday._cli.output import listed
from benday._cli.records import Record

# In order of preference.
LABEL_NAMES = ["label", "labels", "class", "target", "category", "sentiment", "intent"]
SCORE_NAMES = ["score", "similarity", "relevance", "rating", "price", "value"]
SEARCH_NAMES = [
    (query, passage)
    for query in ["query", "question"]
    for passage in ["passage", "document", "doc", "paragraph", "answer", "response"]
]
TEXT_NAMES = [
    ("text", "textpair"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    *[(name,) for name in ["text", "sentence", "review", "content", "comment", "message", "body"]],
    *SEARCH_NAMES,
]
ID_NAMES = ["id", "idx", "index", "unnamed0"]
_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Layout:
    """What the user has said about a table. The rest is inferred."""

    text_columns: Sequence[str] = ()
    label_column: str | None = None
    header: bool | None = None
    weight_column: str | None = None
    needs_weights: bool = True  # Validation data may lack that column.


@dataclass(frozen=True)
class Columns:
    texts: list[int]
    label: int | None
    weight: int | None = None


def name_key(name: str) -> str:
    return re.sub(r"""[\s_"'#:-]""", "", name.casefold())


def sample_of(rows: Sequence[Record]) -> Sequence[Record]:
    """From all over the file, which may be sorted by label."""
    return rows[:: len(rows) // _SAMPLE_ROWS + 1]


def names_text(record: Record) -> bool:
    """Whether it has one of the usual names of a column of texts."""
    keys = set(map(name_key, record.fields))
    return any(keys.issuperset(names) for names in TEXT_NAMES)


def position(column: str, names: Sequence[str], width: int) -> int:
    keys = [name_key(name) for name in names]
    if name_key(column) in keys:
        return keys.index(name_key(column))
    if column.isdecimal() and 1 <= int(column) <= width:
        return int(column) - 1
    choices = listed(names) if names else f"numbered 1 to {width}"
    raise Error(f"there is no column '{column}'; the columns are {choices}")


def find_columns(
    rows: Sequence[Record],
    names: Sequence[str],
    width: int,
    layout: Layout,
    classes: Sequence[str],
    predicting: bool,
) -> Columns:
    """A column of the `classes` is taken for the labels. For `predicting`, there may be none."""
    if len(layout.text_columns) > 2:
        raise Error("--text-column can be given once, or twice for pairs")
    texts = [position(column, names, width) for column in layout.text_columns]
    label = position(layout.label_column, names, width) if layout.label_column else None
    if label in texts:
        raise Error("one column cannot be both the text and the label")
    weight = weight_position(layout, names, width)
    if weight is not None and weight in (label, *texts):
        raise Error("the column of the row weights cannot also be the text or the label")
    keys = ["" if i in (label, weight, *texts) else name_key(name) for i, name in enumerate(names)]
    if not texts:
        found = next((group for group in TEXT_NAMES if set(group) <= set(keys)), ())
        texts = [keys.index(name) for name in found]
    if label is None:
        usual = [*LABEL_NAMES, *(SCORE_NAMES if len(texts) == 2 else ())]
        label = next((keys.index(name) for name in usual if name in keys), None)

    table = [row.fields for row in sample_of(rows) if len(row.fields) >= width]
    free = {
        index: cells
        for index in range(width)
        if index not in (label, weight, *texts) and not (names and keys[index] in ID_NAMES)
        if (cells := [row[index] for row in table if row[index]])
    }
    if label is None:
        label = _guess_label(free, bool(texts), classes)
        if label is None and not predicting:
            label = _guess_label(free, bool(texts), ())
        if label is None and not predicting:
            if len(free) + len(texts) < 2:
                raise Error(
                    f"line {rows[0].line} has no label beside its text, {listed(rows[0].filled())}"
                    "; put tabs, commas or semicolons between the columns"
                )
            columns = f" of {listed(names)}" if names else ""
            raise Error(f"cannot tell which column{columns} has the labels; use --label-column")
    if not texts:
        texts = [_guess_text({index: cells for index, cells in free.items() if index != label})]
    for index in [*texts, label]:
        if index is not None and names and keys[index] and keys.count(keys[index]) > 1:
            raise Error(
                f"two columns are named '{names[index]}'; "
                "choose one by its number, with --text-column or --label-column"
            )
    return Columns(texts, label, weight)


def weight_position(layout: Layout, names: Sequence[str], width: int) -> int | None:
    column = layout.weight_column
    if not column:
        return None
    if not (layout.needs_weights or column.isdecimal() or name_key(column) in map(name_key, names)):
        return None
    return position(column, names, width)


def _guess_label(
    columns: dict[int, list[str]], has_text: bool, classes: Sequence[str]
) -> int | None:
    if len(columns) < (1 if has_text else 2):
        return None
    keys = {index: list(map(label_key, cells)) for index, cells in columns.items()}
    if classes:
        known = ClassIndex(classes)
        likely = [i for i in keys if 2 * sum(cell in known for cell in columns[i]) > len(keys[i])]
    elif len(columns) == (1 if has_text else 2):
        words = {i: 2 * sum(as_number(c) is None for c in columns[i]) > len(keys[i]) for i in keys}
        return min(columns, key=lambda i: (words[i], len(set(keys[i])), sum(map(len, columns[i]))))
    else:
        likely = [i for i in keys if 1 < len(set(keys[i])) <= max(2, len(keys[i]) / 2)]
        likely = [i for i in likely if Counter(keys[i]).most_common(2)[1][1] > 1] or likely
    return likely[0] if len(likely) == 1 else None


def _guess_text(columns: dict[int, list[str]]) -> int:
    prose = [i for i, cells in columns.items() if 2 * sum(" " in c for c in cells) > len(cells)]
    words = [i for i, cells in columns.items() if any(as_number(c) is None for c in cells)]
    for likely in (prose, words):
        if len(likely) == 1:
            return likely[0]
    raise Error("cannot tell which column has the text; use --text-column, twice for pairs")
