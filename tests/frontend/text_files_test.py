"""Labelled text, in the forms in which people save it."""

import csv
import gzip
import io
import json

import pytest

import benday
from benday._cli.columns import Layout
from benday._cli.labels import find_classes
from benday._cli.tables import read_table

ROWS = [
    ("Light, quick, and cheap", "good"),
    ('They call it "new"; it is not', "bad"),
    ("The café was déjà vu", "bad"),
    ("Fine", "good"),
    ("It broke in 2 days", "bad"),
]
HEADER = ("text", "label")


def table(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return file.getvalue()


def unquoted(rows, delimiter):
    return "".join(delimiter.join(row) + "\n" for row in rows)


OBJECTS = [{"text": text, "label": label} for text, label in ROWS]
CLEAN = table([HEADER, *ROWS])
FORMS = {
    "clean": CLEAN,
    "no header": table(ROWS),
    "labels first": table(row[::-1] for row in ROWS),
    "unknown names": table([("utterance", "mood"), *ROWS]),
    "numbers for names": table([(0, 1), *ROWS]),
    "names in capitals": table([(" Text", "LABEL "), *ROWS]),
    "more columns": table(
        [("", *HEADER, "stars"), *((i, *row, i % 2) for i, row in enumerate(ROWS))]
    ),
    "ids without header": table((i, *row) for i, row in enumerate(ROWS)),
    "semicolons": table([HEADER, *ROWS], delimiter=";"),
    "semicolons without header": table(ROWS, delimiter=";"),
    "quoted tabs": table(ROWS, delimiter="\t"),
    "plain tabs": unquoted(ROWS, "\t"),
    "unquoted commas": unquoted([HEADER, *ROWS], ","),
    "unquoted commas without header": unquoted(ROWS, ","),
    "all quoted": table([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "empty columns": table((*row, "", "") for row in [HEADER, *ROWS]),
    "title": "Reviews, spring\n,\n" + CLEAN,
    "title without header": "Reviews\n\n" + table(ROWS),
    "comments without header": "# Reviews\n# of May\n" + table(ROWS),
    "title that shares a word with the data": "Category,Review\nBest,good\n" + CLEAN,
    "title above unknown names": "Reviews, spring\n\n" + table([("utterance", "mood"), *ROWS]),
    "long title": "".join(f"Remark {n}\n" for n in range(15)) + CLEAN,
    "stated delimiter": "sep=^\n" + table(ROWS, delimiter="^"),
    "backslashes": table(ROWS, quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"),
    "row names from R": table([HEADER, *((i, *row) for i, row in enumerate(ROWS))], delimiter="\t"),
    "markdown": "".join(f"| {a} | {b} |\n" for a, b in [HEADER, ("---", ":--"), *ROWS]),
    "fenced": f"```csv\n{CLEAN}```\n",
    "joined files in other case": table([HEADER, *ROWS[:2], ("Text", "Label"), *ROWS[2:]]),
    "blank rows": CLEAN.replace("\n", "\n\n,\n"),
    "joined files": table([HEADER, *ROWS[:2]]) + "\ufeff" + table([HEADER, *ROWS[2:]]),
    "no last line end": CLEAN.rstrip(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "json lines": "".join(json.dumps(row) + "\n\n" for row in OBJECTS),
    "json array": json.dumps(OBJECTS, indent=2),
} | {
    encoding: CLEAN.encode(encoding)
    for encoding in ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
}


@pytest.fixture
def read(tmp_path):
    def read(content, classes=None, name="data.txt", **layout):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        result = read_table(
            tmp_path / name, Layout(**layout), classes or (), predicting=classes is not None
        )
        if result.labels is None:
            return result.texts
        return [(*text, label) for text, label in zip(result.texts, result.labels, strict=True)]

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(read, form):
    assert read(FORMS[form]) == ROWS


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("order", [1, -1])
def test_stray_quotes_swallow_no_rows(read, delimiter, order):
    rows = [
        ("Plain enough", "1"),
        ('"Opens and never closes', "0"),
        ("In between", "1"),
        ('Closes what another opened"', "0"),
        ('"Quoted" at the start', "1"),
        ('Says, "twice", as much', "0"),
        ("Holds \x85 and \u2028, which end no line", "0"),
        ('A 5" screen', "1"),
        ('"Opens at the end', "0"),
    ]
    assert read(unquoted([row[::order] for row in rows], delimiter)) == rows


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("order", [1, -1])
def test_quoted_text_may_span_lines(read, delimiter, order):
    rows = [*ROWS, ('First, a line\n\nand "then", another', "good")]
    assert read(table([row[::order] for row in rows], delimiter=delimiter)) == rows


def test_first_row_that_resembles_a_header_is_data_if_its_label_recurs(read):
    rows = [("review", "good"), *ROWS]
    assert read(table(rows)) == rows


def test_first_row_that_is_often_repeated_is_data(read):
    rows = [("So dull", "bad"), ("So fine", "good")] * 4
    assert read(table(rows)) == rows


def test_header_of_several_words_shows_by_its_lone_label(read):
    assert read(table([("Customer feedback", "Overall mood"), *ROWS * 3])) == ROWS * 3


def test_header_stays_one_if_a_text_is_a_column_name(read):
    rows = [*ROWS, ("Text", "good")]
    assert read(table([HEADER, *rows])) == rows


def test_known_class_shows_that_the_first_row_is_data(read):
    rows = [("Fine", "good"), ("Awful", "bad")]
    assert read(table(rows), ["bad", "good"]) == rows


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_decimal_comma_is_no_delimiter(read, quoting):
    rows = [("Fine enough", "4,5"), ("Far too slow", "1,5"), ("It will do", "3,0")]
    assert read(table(rows, delimiter=";", quoting=quoting)) == rows


def test_numbers_are_the_labels_although_only_the_texts_repeat(read):
    rows = [("Fine enough", "0.71"), ("Too slow", "0.2"), ("Fine enough", "0.68")]
    assert read(table(rows)) == rows


def test_json_rows_may_be_lists_or_bare_texts(read):
    texts = [text for text, _ in ROWS]
    for join in [json.dumps, lambda rows: "\n".join(map(json.dumps, rows))]:
        assert read(join(ROWS), name="a.json") == ROWS
        assert read(join(texts), [], "a.json") == [(text,) for text in texts]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("Reviews\n" + CLEAN, "1 row above the header on line 2, from line 1: 'Reviews'"),
        ("Reviews\n\n" + table(ROWS), "1 row as a title, from line 1"),
        (CLEAN + CLEAN, "1 row equal to the header, from line 7"),
        ("Superb,great\n" + table(ROWS), "line 1 is taken for the header"),
        ("text,good\n" + table(ROWS), "line 1 is taken for data"),
        (CLEAN + '"Opens,new\nCloses",other\n', "several lines in 1 row, from line 7"),
        (CLEAN + "One,two,good\n", "unquoted ',' is taken for text in 1 row, from line 7"),
        (CLEAN + ",good\n", "no text in 1 row, from line 7"),
    ],
)
def test_each_guess_that_costs_a_row_is_noted(read, capsys, content, words):
    read(content)
    assert words in capsys.readouterr().err


def test_flags_settle_what_is_ambiguous(read):
    content = "a b,x,c d,0\ne f,y,g h,1\n"
    with pytest.raises(benday.Error, match="--label-column"):
        read(content)
    with pytest.raises(benday.Error, match="--text-column"):
        read(content, label_column="4")
    assert read(content, label_column="2", text_columns=["3"]) == [("c d", "x"), ("g h", "y")]
    assert read(content, label_column="0", text_columns=["a b", "3"]) == [("e f", "g h", "1")]
    assert read("text,label\na,b\n", header=False, label_column="2")[0] == HEADER
    assert read("the text,its label\na b,c\n", header=True) == [("a b", "c")]


def test_data_to_predict_needs_no_labels(read):
    texts, classes = [row[:1] for row in ROWS], ["bad", "good"]
    assert read(unquoted(texts, ""), classes) == texts
    assert read(table(texts), classes, "data.csv") == texts
    assert read(table([("id", "text"), *enumerate(t for t, _ in ROWS)]), classes, "a.csv") == texts
    assert read(unquoted(texts, ""), classes, "data.csv") == texts
    assert read("Reviews\n\ntext\n" + table(texts), classes, "data.csv") == texts
    assert read(table([*texts, ("a; b",)]), classes, "data.csv") == [*texts, ("a; b",)]
    stray = [('"Opens, and',), ("Between",), ('closes"',)]
    numbered = [("id", "text"), *((str(i), text) for i, (text,) in enumerate(stray))]
    assert read(unquoted(numbered, ","), classes, "data.csv") == stray
    assert read(CLEAN + "Unjudged,\n", classes) == [*ROWS, ("Unjudged", "")]
    assert read(table(ROWS), classes) == read(CLEAN, classes) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no rows"),
        ("text,label\n", "has no rows"),
        (CLEAN + "Nothing follows\n", "line 7 .* has no label"),
        (CLEAN + "Too,many,fields\n", "line 7 .* has 3 fields, not 2"),
        (CLEAN.encode() + b"caf\xe9,bad\n", "line 7 .* not valid UTF-8"),
        (bytes(range(256)), "is not text"),
        (gzip.compress(CLEAN.encode()), "compressed"),
        (b"PK\3\4" + bytes(30), "workbook"),
        ("Reviews\n" + table(ROWS), "line 1 .* if it is a title"),
        (table(ROWS) + CLEAN, "line 6 .* is a header, but line 1 above it"),
        ("text,label\n,good\n,bad\n", "no text in 'text'"),
        ("text,label,Label\na b,x,y\n", "two columns are named"),
        ("fine 1\nawful 0\n", "line 1 has no label beside its text"),
        ('{"text": "a", "label": 1}\n{"txt": "b", "label": 0}\n', "line 2 .* nothing for 'text'"),
        ('{"text": "a", "label": 1}\n{"text": "b", "label": NaN}\n', "line 2 .* has no label"),
        ('{"text": "a", "label": 1}\n["b", 0]\n', "line 2 .* another form than line 1"),
        ('{"text": "a", "label": 1, "Label": 0}\n', "line 1 .* two spellings"),
        ('{"text": {"0": "a"}, "label": {"0": 1}}', "line 1 .* a list or an object for 'text'"),
        pytest.param('{"text": ' + "[" * 100_000, "line 1 .* nests too deep", id="deep"),
        ('{"text": "a", "label": 1}\n{"text": "b"}\n', "line 2 .* has no label"),
        ('{"text": "a", "label": 1}\n\n{"text": \n', "line 3 .* not valid JSON"),
        ('{"text": "a", "label": [1, 2]}\n', "line 1 .* one label"),
    ],
)
def test_fault_names_its_line(read, content, message):
    with pytest.raises(benday.Error, match=message):
        read(content)


def test_spellings_of_a_label_are_one_class():
    labels = ["spam", "Ham", "SPAM", "spam", "ham.", "Ham", "caf\u00e9", "cafe\u0301"]
    assert find_classes(labels) == ["caf\u00e9", "Ham", "spam"]
    assert find_classes(['yes"', "yes\u200b", "'no", '="no"', "No"]) == ["no", "yes"]
    assert find_classes(["10", "2", "2.0", "-1", "2"]) == ["-1", "2", "10"]
