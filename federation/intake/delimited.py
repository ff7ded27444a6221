"""CSV and its relatives, read by Arrow."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from federation.errors import InputError
from federation.intake.cells import MISSING_SPELLINGS
from federation.intake.columns import fold
from federation.intake.layout import (
    EMPTY_FILE,
    LONG_CELL,
    Header,
    check_size,
    empty_rows,
    find_header,
    is_blank,
)
from federation.study.mapping import Reading
from federation.study.problems import MAX_LINES, counted, listed

DELIMITERS = ",;\t| "
BLOCK = 4 * 2**20
WIDE = 100
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
"""A table has too few words to tell one Windows code page from another, so the others are declared."""
_READ_AS_UTF8 = (None, "ascii", "utf-8", "utf-8-sig")


@dataclass(frozen=True)
class _Body:
    """The rows below the header. Arrow knows their columns by position, since names may repeat."""

    source: Path | pa.Buffer
    encoding: str | None
    delimiter: str
    decimal: str
    lines_above: int
    width: int
    missing: Sequence[str]
    has_quotes: bool
    """Only then can a cell hold a line break, which Arrow has to look for on a single core."""

    def read(self, as_text: list[int], only: bool = False) -> tuple[pa.Table, list[int]]:
        """The table, or `only` its text columns, and the numbers of the comments and short empty rows."""
        try:
            return self._parse(as_text, only, None), []
        except pa.ArrowInvalid as error:
            if "straddl" in str(error):
                raise InputError(LONG_CELL) from None
            if "UTF8" in str(error):
                raise UnicodeError from None
        skipped: list[int] = []
        broken: list[int] = []

        def set_aside(row: Any) -> str:
            is_padding = row.text.strip(f'{self.delimiter} \t"`\x1a')[:1] in ("", "#")
            (skipped if is_padding else broken).append(row.number)
            return "skip" if len(broken) < MAX_LINES else "error"

        try:
            return self._parse(as_text, only, set_aside), skipped
        finally:
            _refuse_broken_rows(broken)

    def _parse(self, as_text: list[int], only: bool, set_aside: Any) -> pa.Table:
        names = list(map(str, as_text))
        table = pyarrow.csv.read_csv(
            self.source,
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(self.width))),
                skip_rows=self.lines_above,
                encoding=self.encoding or "utf8",
                block_size=max(BLOCK, 2**12 * min(self.width, 2**13)),
                use_threads=set_aside is None,  # With threads, Arrow does not number the rows that it skips.
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=self.has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=names if only else None,
                null_values=self.missing,
                true_values=[],
                false_values=[],
                decimal_point=self.decimal,
            ),
        )
        if pa.binary() in table.schema.types:
            raise UnicodeError
        return table


def read_delimited(path: Path, reading: Reading, names: set[str], labels: set[str]) -> pd.DataFrame:
    """`names` and `labels` are folded. The frame's `attrs` give its encoding and its usual decimal mark."""
    with pa.input_stream(path) as stream:
        encoding = reading.encoding or chardet.detect(
            stream.read(BLOCK), max_bytes=BLOCK, include_encodings=ENCODINGS, compat_names=False
        )["encoding"]  # fmt: skip
    encoding = None if encoding in _READ_AS_UTF8 else encoding
    with _text(path, encoding) as text:
        lines = io.StringIO(head := text.read(BLOCK)).readlines()
    delimiter, header = _find_delimiter(lines, names)
    records = _reader(lines, delimiter)
    for _ in range(header.position + 1):
        next(records)
    above = records.line_num
    if not any(line.strip() for line in lines[above:]):
        return pd.DataFrame(columns=list(header.cells))
    headers = _with_unnamed_column(list(header.cells), _records(lines[above:], delimiter))
    has_quotes = _scan(path, above, len(headers))

    decimal = _usual_decimal(delimiter, reading)
    # Arrow pays for each spelling in each column. One that it is not told of is still read, only slower.
    missing = [spelled for spelled in MISSING_SPELLINGS if len(headers) < WIDE or spelled in head]
    if delimiter == " ":
        body = _Body(
            _with_commas(path, encoding), None, ",", decimal, above, len(headers), missing, has_quotes
        )
    else:
        body = _Body(path, encoding, delimiter, decimal, above, len(headers), missing, has_quotes)
    table, skipped = body.read([position for position, name in enumerate(headers) if fold(name) in labels])
    frame = table.to_pandas(split_blocks=len(headers) < WIDE, self_destruct=True)
    rows = pd.RangeIndex(above + 1, above + 1 + len(frame) + len(skipped))
    frame.index = rows.drop(skipped) if skipped else rows
    _refuse_broken_rows(_swallowing_rows(frame, body.delimiter))
    if len(empty := empty_rows(frame)):
        # A row of NAs is a patient of whom nothing is known, and Arrow has read it like an empty one.
        first_cells = body.read([0], only=True)[0].column(0).take(empty).to_pandas()
        frame = frame.drop(index=frame.index[empty[is_blank(first_cells)]])
    frame.columns = headers
    frame.attrs |= {"decimal": decimal, "encoding": encoding}
    return frame


def _text(path: Path, encoding: str | None) -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.input_stream(path), encoding or "utf-8-sig")


def _scan(path: Path, lines_above: int, width: int) -> bool:
    """Whether the file has a quote. An overlong one is refused before any of it is held in memory."""
    has_quotes = False
    lines, size, block = -lines_above, 0, np.empty(2**18, dtype=np.uint8)
    with pa.input_stream(path) as stream:
        while filled := stream.readinto(block.data):
            size += filled
            lines += int(np.count_nonzero(block[:filled] == 10) or np.count_nonzero(block[:filled] == 13))
            check_size(lines, width, size)
            has_quotes = has_quotes or ord('"') in block[:filled]
    return has_quotes


def _find_delimiter(lines: list[str], names: set[str]) -> tuple[str, Header]:
    headers = {}
    for delimiter in DELIMITERS:
        headers[delimiter] = find_header(_records(lines, delimiter), names)
        if headers[delimiter].is_certain(names):
            break
    # Any sentence has many cells between spaces, so only the names found speak for that delimiter.
    delimiter = max(headers, key=lambda mark: (headers[mark].fit.names_found, mark != " ", headers[mark].fit))
    if not headers[delimiter].cells:
        raise InputError(EMPTY_FILE)
    return delimiter, headers[delimiter]


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    if delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _records(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    try:
        yield from _reader(lines, delimiter)
    except csv.Error:  # With the wrong delimiter, a wide row is one overlong field.
        return


def _with_commas(path: Path, encoding: str | None) -> pa.Buffer:
    """Arrow cannot take a run of spaces as one delimiter."""
    with _text(path, encoding) as text, io.StringIO() as commas:
        csv.writer(commas).writerows(_reader(text, " "))
        return pa.py_buffer(commas.getvalue().encode())


def _with_unnamed_column(headers: list[str], records: Iterable[list[str]]) -> list[str]:
    """R writes its row names without a header, and some programs end only the data rows with a delimiter."""
    rows = list(islice(filter(any, records), 20))
    if not rows or any(len(row) != len(headers) + 1 for row in rows):
        return headers
    if not any(row[-1].strip() for row in rows):
        return [*headers, ""]
    return ["", *headers] if len({row[0] for row in rows}) == len(rows) else headers


def _usual_decimal(delimiter: str, reading: Reading) -> str:
    if reading.thousands:
        return "," if reading.thousands == "." else "."
    return "." if delimiter == "," else reading.decimal or ("," if delimiter == ";" else ".")


def _swallowing_rows(frame: pd.DataFrame, delimiter: str) -> list[int]:
    """An unclosed quote in the last column swallows the next rows and keeps the number of cells right."""
    last = frame.iloc[:, -1]
    if not isinstance(last.dtype, pd.StringDtype):
        return []
    cell = rf"[^\r\n{delimiter}]*[{delimiter}]"
    return frame.index[last.str.contains(rf"[\r\n](?:{cell}){{{min(frame.shape[1] - 1, 500)}}}")].tolist()


def _refuse_broken_rows(rows: list[int]) -> None:
    if rows:
        raise InputError(
            f"the number of cells differs from the header's in {counted(len(rows), 'row')}"
            f"{' or more' * (len(rows) == MAX_LINES)}; remove any footer, and look for an unclosed quote "
            "or an unquoted delimiter in a cell.",
            private=f"see row {listed(rows)}",
        ) from None
