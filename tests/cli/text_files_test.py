"""Labelled text, in the forms in which people save it."""

import csv
import gzip
import io
import json

import pytest

import benday
from benday._cli.columns import Layout
from benday._cli.data_files import DataFile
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
    "all quoted": table([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "empty columns": table((*row, "", "") for row in [HEADER, *ROWS]),
    "title": "Reviews, spring\n,\n" + CLEAN,
    "title without header": "Reviews\n\n" + table(ROWS),
    "comments without header": "# Reviews\n# of May\n" + table(ROWS),
    "title that shares a word with the data": "Category,Review\nBest,good\n" + CLEAN,
    "long title": "".join(f"Remark {n}\n" for n in range(15)) + CLEAN,
    "stated delimiter": "sep=^\n" + table(ROWS, delimiter="^"),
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
    "json comment": "// Reviews\n" + "".join(json.dumps(row) + "\n" for row in OBJECTS),
    "json array": json.dumps(OBJECTS, indent=2),
} | {
    encoding: CLEAN.encode(encoding)
    for encoding in ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
}


@pytest.fixture
def read(tmp_path):
    def read(content, classes=None, name="data.txt", **layout):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        data = DataFile(tmp_path / name, layout.pop("encoding", None))
        result = read_table(data, Layout(**layout), classes or (), predicting=classes is not None)
        if result.labels is None:
            return result.texts
        return [(*text, label) for text, label in zip(result.texts, result.labels, strict=True)]

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(read, form):
    assert read(FORMS[form]) == ROWS


@pytest.mark.parametrize("order", [1, -1])
def test_stray_quotes_between_tabs_swallow_no_rows(read, order):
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
    assert read(unquoted([row[::order] for row in rows], "\t")) == rows


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("order", [1, -1])
def test_quoted_text_may_span_lines(read, delimiter, order):
    rows = [*ROWS, ("Paid 1,good\nand", "bad"), ('First, a line\n\nand "then", another', "good")]
    assert read(table([row[::order] for row in rows], delimiter=delimiter)) == rows


@pytest.mark.parametrize(("delimiter", "within"), [",|", ",;", ";,", "\t,"])
def test_a_sign_that_every_text_has_once_is_no_delimiter(read, delimiter, within):
    rows = [(f"film {i} {within} BBC News", ("good", "bad")[i % 2]) for i in range(6)]
    assert read(unquoted(rows, delimiter)) == rows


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
        ("Superb,great\n" + table(ROWS), "line 1 is the header"),
        (CLEAN + ",good\n", "no text in 1 row, from line 7"),
    ],
)
def test_each_row_that_is_not_data_is_noted(read, capsys, content, words):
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
    assert read(CLEAN + "Unjudged,\n", classes) == [*ROWS, ("Unjudged", "")]
    assert read(table(ROWS), classes) == read(CLEAN, classes) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no rows"),
        ("text,label\n", "has no rows"),
        (CLEAN + "Nothing follows\n", "line 7 .* has no label"),
        (CLEAN + "Too,many,fields\n", "line 7 .* has 3 fields, not 2"),
        (CLEAN.encode() + b"caf\xe9,bad\n", "not all UTF-8.* --encoding"),
        (CLEAN + '"Quoted" at the start,good\n', "line 7 .* has a quote that opens"),
        (CLEAN + '"Never closed,good\nFine,good\n', "line 7 .* has a quote that opens"),
        ('a b\t1\n"Opens\t0\nc d\t1\nCloses"\t0\n', "quote on line 2 .* may be text"),
        ("Reviews, spring\n\n" + table([("utterance", "mood"), *ROWS]), "--header or --no-header"),
        ("It was fine, really\tn/a\n" + "a b\t0\nc d\t1\n", "line 1 .* header or data"),
        (bytes(range(256)), "is not text"),
        (gzip.compress(CLEAN.encode()), "application/gzip"),
        (b"PK\3\4" + bytes(30), "application/zip"),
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
    ],
)
def test_fault_names_its_line(read, content, message):
    with pytest.raises(benday.Error, match=message):
        read(content)


def test_spellings_of_a_label_are_one_class():
    labels = ["spam", "Ham", "SPAM", "spam", "ham.", "Ham", "caf\u00e9", "cafe\u0301"]
    assert find_classes(labels) == ["caf\u00e9", "Ham", "spam"]
    assert find_classes(["yes\u200b", '="no"', "No", "\uff4e\uff4f"]) == ["no", "yes"]
    assert find_classes(["10", "2", "2.0", "-1", "1E+01"]) == ["-1", "2", "10"]


@pytest.mark.parametrize(
    "labels",
    [
        ["1.1", "1.10"],
        ["001", "01", "1"],
        [str(2**53), str(2**53 + 1)],
        ["1e5", "100000", "10e4"],
        ["1", "1,000"],
        ["the other", 'the "other"'],
        ["5", '5"', "5'"],
        ["Ma\u00dfe", "Masse"],
        ["x2", "x\u00b2"],
    ],
)
def test_distinct_labels_stay_apart(read, labels):
    rows = [("a b", label) for label in labels]
    assert sorted(find_classes(label for _, label in read(table([HEADER, *rows])))) == sorted(
        labels
    )


def test_json_numbers_keep_their_spelling(read):
    labels = ["1.1", "1.10", f"{2**53 + 1}.0"]
    content = "".join(f'{{"text": "a", "label": {label}}}\n' for label in labels)
    assert read(content) == [("a", label) for label in labels]


def test_field_may_be_longer_than_the_limit_of_csv(read):
    rows = [*ROWS, ("long, " * 50_000 + "end", "good")]
    assert read(table([HEADER, *rows])) == rows


@pytest.mark.parametrize(
    "texts",
    [
        ["It\u2019s so \u201cgood\u201d \u2013 yes"],
        ["Le caf\u00e9 \u00e9tait tr\u00e8s bon", "O\u00f9 est ma commande"],
        ["Das Ger\u00e4t ist sch\u00f6n", "F\u00fcr den Preis gut"],
    ],
)
def test_windows_1252_needs_no_flag(read, texts):
    rows = [("Fine", "good"), *((text, "bad") for text in texts)]
    assert read(table([HEADER, *rows]).encode("cp1252")) == rows


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("\u041f\u043b\u043e\u0445\u043e\u0439 \u0444\u0438\u043b\u044c\u043c", "cp1251"),
        ("the film was very good and I said \u0414\u0430", "cp1251"),
        ("Nie polecam, s\u0142aba jako\u015b\u0107", "cp1250"),
        ("Hi\u00e7 be\u011fenmedim", "cp1254"),
        ("\u8d28\u91cf\u592a\u5dee\u4e86", "gbk"),
    ],
)
def test_other_code_page_is_refused_until_it_is_named(read, text, encoding):
    rows = [("It was fine enough", "good")] * 500 + [(text, "bad")]
    content = table([HEADER, *rows]).encode(encoding)
    with pytest.raises(benday.Error, match="--encoding"):
        read(content)
    assert read(content, encoding=encoding) == rows
