"""Splits a text file into records, however it was saved.

Python's `csv` is of no use here: a quote that opens a field and never closes makes it swallow the
rows that follow, and turning quotes off breaks the files that rely on them.
"""

import codecs
import re
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from benday._checks import Error
from benday._cli.output import note

_DELIMITERS = "\t,;|"
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),  # Begins as UTF-16's does, so it comes first.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_NOT_TEXT = {
    b"PK\3\4": "a workbook or a ZIP archive; save it as CSV, or name it .npz if it has arrays",
    b"\xd0\xcf\x11\xe0": "an Office document; save it as CSV",
    b"\x1f\x8b": "compressed; unpack it with gunzip",
    b"PAR1\x15": "Parquet; save it as CSV or JSON Lines",
    b"{\\rtf": "RTF; save it as plain text",
}


@dataclass
class Record:
    line: int
    fields: list[str]
    # If a quoted field spans lines: those lines as records, in case the quotes are stray.
    lines: list["Record"] = field(default_factory=list)
    # The fields that were in quotes, as the file spells them, by column.
    quoted: dict[int, str] = field(default_factory=dict)
    # From JSON: what stands in the place of a single value, by column.
    faults: dict[int, str] = field(default_factory=dict)

    def cell(self, index: int) -> str:
        return self.fields[index].strip() if index < len(self.fields) else ""

    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.fields if cell.strip()]


def read_text(path: Path) -> str:
    """The content, with LF line ends. The path "-" is stdin."""
    try:
        content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}") from None
    text = _decode(content, path)
    # Joining files leaves byte-order marks inside, exports pad with NUL, and DOS ends with Ctrl-Z.
    text = re.sub("\r+\n|\r", "\n", re.sub("[\ufeff\0\x1a]", "", text))
    fenced = re.fullmatch(r"(\s*)```\w*(\n.*\n)```\s*", text, re.DOTALL)  # Pasted from Markdown.
    return fenced[1] + fenced[2] if fenced else text


def _decode(content: bytes, path: Path) -> str:
    for signature, kind in _NOT_TEXT.items():
        if content.startswith(signature):
            raise Error(f"'{path}' is not text but {kind}")
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8")
    even, odd = content[0:400:2].count(0), content[1:400:2].count(0)
    if encoding == "utf-8" and max(even, odd) > max(len(content[:400]) / 4, 8 * min(even, odd)):
        encoding = "utf-16-le" if odd > even else "utf-16-be"
    if encoding == "utf-8" and len(re.findall(b"[\1-\6]", content[:4096])) > 2:
        raise Error(f"'{path}' is not text; save it as CSV, TSV or JSON Lines, or arrays as .npz")
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding).count("\n") + 1
    # Other encodings all but never spell valid UTF-8 by chance, so such a file is damaged.
    if encoding != "utf-8" or not content.decode(errors="ignore").isascii():
        raise Error(f"line {line} of '{path}' is not valid {encoding.upper()}; save it as UTF-8")
    note(f"{path}: line {line} is not UTF-8, so the file is read as Windows-1252")
    return content.decode("cp1252", errors="replace")


def split_lines(text: str) -> list[Record]:
    """A record for each line that is not blank. Only LF ends a line: texts may hold U+0085."""
    lines = enumerate(text.split("\n"), 1)
    return [Record(number, [line]) for number, line in lines if line.strip()]


def split_table(text: str) -> tuple[str, list[Record]]:
    """The delimiter and the records."""
    if stated := re.match(r'"?sep=(.)"?(?=\n)', text, re.IGNORECASE):  # A line for Excel.
        return stated[1], split_fields(text[stated.end() :], stated[1])
    delimiter = _find_delimiter(text)
    return delimiter, split_fields(text, delimiter)


def _find_delimiter(text: str) -> str:
    """The one that splits the first rows most evenly, with a short field at one end."""
    sample = "\n".join(text.split("\n", 200)[:200])
    sample = re.sub(r'(?m)(^|[;|]) *"?-?\d+,\d+"? *(?=[;|]|$)', _without_comma, sample)

    def merit(delimiter: str) -> tuple[float, float]:
        rows = [record.fields for record in split_fields(sample, delimiter)]
        widths = Counter(len(fields) for fields in rows if len(fields) > 1)
        if not widths:
            return 0, 0
        if delimiter == "\t" and 2 * widths.total() > len(rows):  # Tabs are rare in prose.
            return 3, 0
        ends = [min(len(fields[0]), len(fields[-1])) for fields in rows]
        return (widths.total() + max(widths.values())) / len(rows), -sum(ends) / len(rows)

    return max(_DELIMITERS, key=merit)


def _without_comma(number: re.Match[str]) -> str:
    """Beside another delimiter, the comma of a number is a decimal one."""
    beside = number[1] or number.string[number.end() : number.end() + 1] in (";", "|")
    return number[0].replace(",", ".") if beside else number[0]


def split_fields(text: str, delimiter: str, first_line: int = 1) -> list[Record]:
    """Records that are not blank. Quotes are plain text unless they enclose a whole field.

    The delimiter may be empty, for one column.
    """
    stop = re.escape(delimiter)
    # Spark and MySQL write a quote inside a field as \", where spreadsheets write "".
    escapes = re.search(rf'(?m)(?:^|{stop or "^"})"[^"\n]*\\"[^"{stop}\n]', text)
    inner, escape = (r'\\.|[^"\\]', r'\\(["\\])') if escapes else ('[^"]|""', '"(")')
    pattern = re.compile(rf'(?: *"((?:{inner})*+)" *|([^{stop}\n]*))([{stop}\n]|\Z)')
    records: list[Record] = []
    record, start = Record(first_line, []), 0
    for match in pattern.finditer(text):
        quoted, plain, ending = match.groups()
        if quoted is not None:
            record.quoted[len(record.fields)] = text[match.start() : match.start(3)]
        record.fields.append(plain if quoted is None else re.sub(escape, r"\1", quoted))
        if ending not in ("", "\n"):
            continue
        source = text[start : match.start(3)].split("\n")
        if record.filled():
            records.append(record)
            if len(source) > 1:
                for number, part in enumerate(source, record.line):
                    record.lines += split_fields(part, delimiter, number)
        record, start = Record(record.line + len(source), []), match.end()
    return records
