"""Reads sentences with a tag for each word: CoNLL, or rows with a list of each."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from benday._checks import Error
from benday._cli import records, tables
from benday._cli.columns import Layout, name_key, position
from benday._cli.data_files import DataFile
from benday._cli.label_lists import members_in
from benday._cli.output import counted, listed, note

SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio")
ENTITY_TAG = re.compile(r"[BIESLU][-_]\S+")

_WORDS = ["tokens", "words"]
_TAGS = ["tags", "nertags", "ner", "labels", "postags", "upos"]
_HEADERS = {"word", "token", *_WORDS}
_HEAD_LINES = 400
_CONLLU_WIDTH = 10


class Sentence(NamedTuple):
    lines: Sequence[int]  # Of each word.
    words: list[str]
    tags: list[str] | None


def names_lists(names: Sequence[str]) -> bool:
    keys = set(map(name_key, names))
    return bool(keys & set(_WORDS) and keys & set(_TAGS))


def is_conll(data: DataFile) -> bool:
    """By its name, by its tags, or by blank lines between runs of single words."""
    if data.path.suffix.lower() in SUFFIXES:
        return True
    if data.has_objects:
        return False
    blocks = [*_blocks(data.text, _HEAD_LINES)]
    rows = [fields for block in blocks for _, fields in block]
    width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
    if width < 2 or count < 0.8 * len(rows) or sum(" " in row[0] for row in rows) > len(rows) / 10:
        return False
    entities = sum(bool(ENTITY_TAG.fullmatch(row[-1])) for row in rows)
    if entities and entities + sum(row[-1] == "O" for row in rows) >= 0.8 * len(rows):
        return True
    return len(rows) / 3 >= len(blocks) >= 3 and len({row[-1] for row in rows}) < len(rows) / 2


def read_sentences(data: DataFile, layout: Layout, predicting: bool = False) -> list[Sentence]:
    if len(layout.text_columns) > 1:
        raise Error("--text-column can be given once, for the words")
    has_lists = data.has_objects or any(map(names_lists, data.first_rows()))
    has_lists &= data.has_objects or bool(re.search(r"\[['\"]", data.text[:10_000]))
    sentences = list(_from_lists(data, layout) if has_lists else _from_lines(data, layout))
    if not sentences:
        raise Error(f"'{data.path}' has no rows")
    if bare := next((each for each in sentences if each.tags is None and not predicting), None):
        raise Error(
            f"line {bare.lines[0]} of '{data.path}' has no tags for {listed(bare.words, 4)}"
        )
    words = sum(len(each.words) for each in sentences)
    note(f"{data.path}: {counted(len(sentences), 'sentence')}, with {counted(words, 'word')}")
    return sentences


def words_of(text: str) -> list[str]:
    """Punctuation is apart, as it is in tagged data, and each Han character is a word."""
    return re.findall(
        r"https?://\S+|[\u3400-\u9fff]|[@#]?[^\W\u3400-\u9fff]+(?:[-.][^\W\u3400-\u9fff]+)*|\S",
        text,
    )


def read_to_tag(data: DataFile, layout: Layout) -> list[Sentence]:
    """With or without tags, or as plain texts."""
    has_words = any(set(map(name_key, row)) & set(_WORDS) for row in data.first_rows()[:1])
    if has_words or is_conll(data):
        return read_sentences(data, layout, predicting=True)
    table = tables.read_table(data, layout, predicting=True)
    return [Sentence((), words_of(" ".join(text)), None) for text in table.texts if any(text)]


def _blocks(text: str, most: int | None = None) -> Iterator[list[tuple[int, list[str]]]]:
    """The rows between blank lines, each with its line, and without comments."""
    block: list[tuple[int, list[str]]] = []
    delimiter = records.find_delimiter(text[:20_000])[0]
    by_spaces = delimiter == "\t" or not _is_delimited(text, delimiter)
    for number, match in enumerate(islice(re.finditer(".*\n|.+", text), most), 1):
        line = match[0].strip(" \t\n")
        if by_spaces:
            fields = re.split(" *\t[ \t]*" if "\t" in line else " +", line) if line else []
        else:
            fields = [cell for row in records.first_records(line, delimiter) for cell in row.fields]
        if not fields or fields[0] == "-DOCSTART-":
            if block:
                yield block
            block = []
        elif block or not (
            line.startswith("#")
            and (" = " in line or line.count(" ") > 3 or line.startswith("# new"))
        ):
            block.append((number, fields))
    if block:
        yield block


def _is_delimited(text: str, delimiter: str) -> bool:
    """As a spreadsheet saves it."""
    rows = records.first_records(text[:20_000], delimiter)
    width, count = records.usual_width(rows)
    return width > 1 and count > 0.8 * len(rows) and "\t" not in text[:20_000]


def _from_lines(data: DataFile, layout: Layout) -> Iterator[Sentence]:
    blocks = list(_blocks(data.text))
    rows = [fields for block in blocks for _, fields in block]
    if not rows:
        return
    width, names = Counter(map(len, rows)).most_common(1)[0][0], []
    first = list(map(name_key, rows[0]))
    is_named = bool(_HEADERS.intersection(first)) and first[-1] in ("tag", "label", *_TAGS)
    if is_named if layout.header is None else layout.header:
        names = blocks[0].pop(0)[1]
    is_numbered = width > 2 and all(block[0][1][0][0] in "01" for block in blocks if block)
    word, tag = int(is_numbered), 3 if is_numbered and width == _CONLLU_WIDTH else width - 1
    if layout.text_columns:
        word = position(layout.text_columns[0], names, width)
    if layout.label_column:
        tag = position(layout.label_column, names, width)
    for block in filter(None, blocks):
        for line, fields in block:
            if len(fields) != width or not (fields[word] and fields[tag]):
                found = counted(len([*filter(None, fields)]), "field")
                raise Error(
                    f"line {line} of '{data.path}' has {found}, not {width}: {listed(fields)}"
                )
        # CoNLL-U also has rows for contractions and for words that are left unsaid.
        kept = [(n, fields) for n, fields in block if not is_numbered or fields[0].isdecimal()]
        tags = [fields[tag] for _, fields in kept] if width > 1 else None
        yield Sentence([line for line, _ in kept], [fields[word] for _, fields in kept], tags)


def _from_lists(data: DataFile, layout: Layout) -> Iterator[Sentence]:
    wanted = [
        [*layout.text_columns] or _WORDS,
        [layout.label_column] if layout.label_column else _TAGS,
    ]
    for line, row in data.objects() if data.has_objects else _cells(data, layout):
        place = f"line {line} of '{data.path}'"
        fields = (
            {name_key(key): value for key, value in row.items()} if isinstance(row, dict) else {}
        )
        words, tags = (
            next((fields[key] for key in map(name_key, names) if key in fields), None)
            for names in wanted
        )
        if not isinstance(words, list) or not isinstance(tags, list | None):
            raise Error(f"{place} needs a list of {wanted[0][0]!r}, and one of {wanted[1][0]!r}")
        if not all(isinstance(item, str) for item in words + (tags or [])) or "" in (tags or []):
            raise Error(f"{place} has a word or a tag that is missing, or is not text")
        if tags is not None and len(tags) != len(words):
            raise Error(
                f"{place} has {counted(len(words), 'word')}, but {counted(len(tags), 'tag')}"
            )
        if words:
            stripped = None if tags is None else [tag.strip() for tag in tags]
            yield Sentence([line] * len(words), list(map(str, words)), stripped)


def _cells(data: DataFile, layout: Layout) -> Iterator[tuple[int, object]]:
    """Of a table whose lists are as Python prints them."""
    header = next(row for row in data.first_rows() if names_lists(row))
    names, rows = tables.split_rows(
        data, Layout([name for name in header if name], header=layout.header)
    )
    for row in rows:
        yield (
            row.line,
            {name: members_in(cell) for name, cell in zip(names, row.fields, strict=False)},
        )
