"""CSV and its relatives, read by Arrow."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from federation.errors import InputError
from federation.intake.cells import MISSING_SPELLINGS
from federation.intake.columns import fold
from federation.intake.layout import EMPTY_FILE, Header, check_size, empty_rows, find_header, is_blank
from federation.study.mapping import Reading
from federation.study.problems import counted, listed

DELIMITERS = ",;\t|"
HEAD_CHARACTERS = 4 * 2**20


@dataclass(frozen=True)
class _Body:
    """The rows below the header. Arrow knows their columns by position, since names may repeat."""

    path: Path
    encoding: str
    delimiter: str
    decimal: str
    lines_above: int
    width: int

    def read(self, as_text: list[int], only: bool = False) -> tuple[pa.Table, list[Any]]:
        """The table, or `only` its text columns, and the rows that have another number of cells."""
        ragged = []

        def set_aside(row: Any) -> str:
            ragged.append(row)
            return "skip"

        names = list(map(str, as_text))
        table = pyarrow.csv.read_csv(
            self.path,
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(self.width))),
                skip_rows=self.lines_above,
                encoding=self.encoding,
                block_size=16 * 2**20,
                use_threads=False,  # Otherwise Arrow does not number the rows that it skips.
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=names if only else None,
                null_values=MISSING_SPELLINGS,
                true_values=[],
                false_values=[],
                decimal_point=self.decimal,
            ),
        )
        return table, ragged


def read_delimited(path: Path, reading: Reading, names: set[str], labels: set[str]) -> pd.DataFrame:
    """`names` and `labels` are folded. The frame's `attrs` say which decimal mark is usual in it."""
    encoding = reading.encoding or "utf-8-sig"
    with io.TextIOWrapper(pa.input_stream(path), encoding) as text:
        lines = io.StringIO(text.read(HEAD_CHARACTERS)).readlines()
    delimiter, header = _find_delimiter(lines, names)
    records = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for _ in range(header.position + 1):
        next(records)
    above = records.line_num
    if not any(line.strip() for line in lines[above:]):
        return pd.DataFrame(columns=list(header.cells))

    body = _Body(path, encoding, delimiter, _usual_decimal(delimiter, reading), above, len(header.cells))
    table, ragged = body.read(
        [position for position, name in enumerate(header.cells) if fold(name) in labels]
    )
    check_size(table.num_rows, 0)
    frame = table.to_pandas(self_destruct=True)
    rows = np.arange(len(frame) + len(ragged)) + above + 1
    frame.index = np.delete(rows, [row.number - above - 1 for row in ragged])
    _refuse_broken_rows(frame, ragged, delimiter)
    if len(empty := empty_rows(frame)):
        # A row of NAs is a patient of whom nothing is known, and Arrow has read it like an empty one.
        first_cells = body.read([0], only=True)[0].column(0).take(empty).to_pandas()
        frame = frame.drop(index=frame.index[empty[is_blank(first_cells)]])
    frame.columns = list(header.cells)
    frame.attrs["decimal"] = body.decimal
    return frame


def _find_delimiter(lines: list[str], names: set[str]) -> tuple[str, Header]:
    headers = {}
    for delimiter in DELIMITERS:
        headers[delimiter] = find_header(_records(lines, delimiter), names)
        if headers[delimiter].is_certain(names):
            break
    delimiter, header = max(headers.items(), key=lambda item: item[1].fit)
    if not header.cells:
        raise InputError(EMPTY_FILE)
    return delimiter, header


def _records(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    try:
        yield from csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    except csv.Error:  # With the wrong delimiter, a wide row is one overlong field.
        return


def _usual_decimal(delimiter: str, reading: Reading) -> str:
    if reading.thousands:
        return "," if reading.thousands == "." else "."
    return "." if delimiter == "," else reading.decimal or ("," if delimiter == ";" else ".")


def _refuse_broken_rows(frame: pd.DataFrame, ragged: list[Any], delimiter: str) -> None:
    broken = [row.number for row in ragged if row.text.strip(f'{delimiter} \t"\x1a')[:1] not in ("", "#")]
    last = frame.iloc[:, -1]
    if isinstance(last.dtype, pd.StringDtype):
        # An unclosed quote in the last column swallows the next rows and keeps the number of cells right.
        cell = rf"[^\r\n{delimiter}]*[{delimiter}]"
        whole_row = rf"[\r\n](?:{cell}){{{min(frame.shape[1] - 1, 500)}}}"
        broken += frame.index[last.str.contains(whole_row)].tolist()
    if broken:
        raise InputError(
            f"the number of cells differs from the header's in {counted(len(broken), 'row')}; remove any "
            "footer, and look for an unclosed quote or an unquoted delimiter in a cell.",
            private=f"see row {listed(sorted(broken))}",
        )
