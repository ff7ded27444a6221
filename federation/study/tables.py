"""From a file to a DataFrame whose index holds the row numbers that its owner sees."""

import csv
import io
import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from federation.errors import InputError
from federation.study.cells import MISSING_SPELLINGS, spelling
from federation.study.columns import fold
from federation.study.limits import MAX_COLUMNS, MAX_DATA_BYTES, MAX_ROWS, MAX_ROWS_ABOVE_HEADER
from federation.study.mapping import Reading
from federation.study.problems import counted, listed

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
STATISTICAL = {".sas7bdat": "sas7bdat", ".xpt": "xport", ".sav": "sav", ".zsav": "sav", ".dta": "dta"}
DELIMITERS = ",;\t|"
HEAD_CHARACTERS = 4 * 2**20


def read_table(
    path: Path, reading: Reading, expected: Collection[str], labels: Collection[str] = (), site: str = ""
) -> pd.DataFrame:
    """The header is the row that holds most of the `expected` names, which also finds delimiter and sheet.

    Columns named in `labels` are kept as text, so that a level spelled NA is not lost. Empty rows and
    empty unnamed columns are dropped.
    """
    where = describe_file(path.name, site)
    suffix, names = path.suffix.lower(), set(map(fold, expected))
    try:
        if path.stat().st_size > MAX_DATA_BYTES:
            raise InputError(f"it is over the limit of {MAX_DATA_BYTES // 2**30} GB; export fewer columns.")
        if suffix in WORKBOOKS:
            frame = _read_workbook(path, reading, names)
        elif suffix in PARQUET:
            frame = _read_parquet(path)
        elif suffix in STATISTICAL:
            frame = _read_statistical(path, reading)
        else:
            frame = _read_text(path, reading, names, set(map(fold, labels)))
        _check_size(*frame.shape)
        frame = _name_columns(frame)
    except InputError as error:
        raise InputError(
            f"{where}: {error}", private=error.private and f"  {where}: {error.private}"
        ) from None
    except FileNotFoundError:
        raise InputError(f"{where}: there is no such file; correct its path.", private=f"  {path}") from None
    except (UnicodeError, LookupError):
        raise InputError(
            f"{where}: it is not text in {reading.encoding or 'UTF-8'}; save it as CSV UTF-8, or declare its "
            "`encoding` under `reading` (`--encoding` in `fedsurv init`), such as cp1252."
        ) from None
    except MemoryError:
        raise
    except Exception as error:
        # Each reader has its own exception types, and their text may quote a cell.
        raise InputError(
            f"{where}: it cannot be read as a {suffix or 'text'} file; export it again.",
            private=f"  {where}: {str(error)[:300]}",
        ) from None
    frame.attrs["file"] = path.name
    return frame


def describe_file(file: str, site: str) -> str:
    """How a message about a table opens."""
    return ", ".join(filter(None, (site and f"Site {site}", file)))


def _check_size(rows: int, columns: int) -> None:
    for count, limit, noun in ((rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns")):
        if count > limit:
            raise InputError(f"it has more than the limit of {limit:,} {noun}; export fewer.")


def _name_columns(frame: pd.DataFrame) -> pd.DataFrame:
    headers = [spelling(name) for name in frame.columns]
    if repeated := [name for name, count in Counter(headers).items() if name and count > 1]:
        raise InputError(
            f"its header has {counted(len(repeated), 'duplicate column name')}; give each column its own.",
            private=f"more than one column is named {listed([f'`{name}`' for name in repeated])}",
        )
    frame.columns = [name or f"Unnamed: {position}" for position, name in enumerate(headers)]
    unnamed = [frame.columns[position] for position, name in enumerate(headers) if not name]
    empty = [name for name in unnamed if _blank(frame[name]).all()]
    return frame.drop(columns=empty) if empty else frame


def _blank(column: pd.Series) -> np.ndarray:
    blank = column.isna()
    return (blank if column.dtype.kind != "O" else blank | (column.astype(str).str.strip() == "")).to_numpy()


def _empty_rows(frame: pd.DataFrame) -> np.ndarray:
    """Positions of the rows with nothing in them. Most tables are cleared by their first column."""
    positions = np.arange(len(frame))
    for column in range(frame.shape[1]):
        if not len(positions):
            break
        positions = positions[_blank(frame.iloc[:, column].take(positions))]
    return positions


def _fit(row: Sequence[Any], names: set[str]) -> tuple[int, bool, int]:
    """How much a row looks like the header: the higher the better."""
    filled = [cell for cell in row if cell != ""]
    found = names.intersection(
        fold(cell) for cell in filled if not isinstance(cell, str) or not _is_decimal(cell)
    )
    return len(found), not str(filled[:1]).startswith("['#"), len(filled)


def _is_decimal(cell: str) -> bool:
    return "." in cell and cell.replace(".", "").lstrip("-").isdigit()


def _best_row(
    rows: Iterable[Sequence[Any]], names: set[str]
) -> tuple[tuple[int, bool, int], int, Sequence[Any]]:
    """The header's fit, position and cells."""
    best: tuple[tuple[int, bool, int], int, Sequence[Any]] = ((0, False, 0), 0, [])
    for position, row in enumerate(islice(rows, MAX_ROWS_ABOVE_HEADER + 1)):
        _check_size(0, len(row))
        if (fit := _fit(row, names)) > best[0]:
            best = fit, position, row
        if fit[0] == len(names) > 1 and fit[1]:
            break
    return best


def _read_text(path: Path, reading: Reading, names: set[str], labels: set[str]) -> pd.DataFrame:
    with pa.input_stream(path) as stream:
        start = stream.read(HEAD_CHARACTERS)
    encoding = reading.encoding or json.detect_encoding(start)
    with io.TextIOWrapper(pa.input_stream(path), encoding) as text:
        lines = text.read(HEAD_CHARACTERS).removeprefix("\N{BYTE ORDER MARK}").split("\n")
    candidates = {}
    for delimiter in DELIMITERS:
        candidates[delimiter] = _best_row(_records(lines, delimiter), names)
        if candidates[delimiter][0][0] == len(names) > 1:
            break
    delimiter = max(candidates, key=lambda delimiter: candidates[delimiter][0])
    _, position, header = candidates[delimiter]
    if not header:
        raise InputError("it is empty; export it again, with a header row.")
    records = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    next(islice(records, position, None))

    decimal = _usual_decimal(delimiter, reading)
    ragged: list[Any] = []

    def read(text_columns: list[str], only: list[str] | None = None) -> pa.Table:
        ragged.clear()
        return pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(
                column_names=[str(column) for column in range(len(header))],
                skip_rows=records.line_num,
                encoding="utf8" if encoding in ("utf-8", "utf-8-sig") else encoding,
                block_size=16 * 2**20,
                use_threads=False,  # Otherwise Arrow does not number the rows that it skips.
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=lambda row: ragged.append(row) or "skip",  # type: ignore[func-returns-value]
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(text_columns, pa.string()),
                include_columns=only,
                null_values=MISSING_SPELLINGS,
                true_values=[],
                false_values=[],
                decimal_point=decimal,
            ),
        )

    if not any(line.strip() for line in lines[records.line_num :]):
        return pd.DataFrame(columns=list(header))
    try:
        table = read([str(column) for column, name in enumerate(header) if fold(name) in labels])
    except pa.ArrowInvalid as error:
        raise (UnicodeError() if "UTF8" in str(error) else error) from None
    if pa.binary() in table.schema.types:
        raise UnicodeError
    _check_size(table.num_rows, 0)
    frame = table.to_pandas(self_destruct=True)
    first = records.line_num + 1
    frame.index = (
        np.delete(np.arange(len(frame) + len(ragged)), [row.number - first for row in ragged]) + first
    )
    _refuse_broken_rows(frame, ragged, delimiter)
    if len(empty := _empty_rows(frame)):
        # A row of NAs is a patient of whom nothing is known, and Arrow has read it like an empty one.
        empty = empty[_blank(read(["0"], only=["0"])["0"].take(empty).to_pandas())]
        frame = frame.drop(index=frame.index[empty])
    frame.columns = list(header)
    frame.attrs["decimal"] = decimal
    return frame


def _records(lines: list[str], delimiter: str) -> Iterable[list[str]]:
    try:
        yield from csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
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
        swallowed = rf"[\r\n]([^\r\n{delimiter}]*[{delimiter}]){{{min(frame.shape[1] - 1, 500)}}}"
        broken += frame.index[last.str.contains(swallowed.replace("(", "(?:", 1))].tolist()
    if broken:
        raise InputError(
            f"the number of cells differs from the header's in {counted(len(broken), 'row')}; remove any "
            "footer, and look for an unclosed quote or an unquoted delimiter in a cell.",
            private=f"see row {listed(sorted(broken))}",
        )


def _read_workbook(path: Path, reading: Reading, names: set[str]) -> pd.DataFrame:
    from python_calamine import CalamineWorkbook

    with CalamineWorkbook.from_path(path) as workbook:
        if reading.sheet and reading.sheet not in workbook.sheet_names:
            raise InputError(
                f"it has no sheet `{reading.sheet}`; correct `sheet` under `reading`.",
                private=f"its sheets are {listed(workbook.sheet_names, 12)}",
            )
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in ([reading.sheet] if reading.sheet else workbook.sheet_names)
        }
    headers = {name: _best_row(rows, names) for name, rows in sheets.items()}
    sheet = max(headers, key=lambda name: headers[name][0])
    fit, position, header = headers[sheet]
    rivals = [name for name in headers if headers[name][0][0] == fit[0] > 0]
    if len(rivals) > 1:
        raise InputError(
            f"{len(rivals)} sheets have these columns; declare `sheet` under `reading` (`--sheet` in "
            "`fedsurv init`).",
            private=f"they are {listed(rivals, 12)}",
        )
    if not header:
        raise InputError("it is empty; export it again, with a header row.")
    rows = [[None if cell == "" else cell for cell in row] for row in sheets[sheet][position + 1 :]]
    frame = pd.DataFrame(rows, columns=list(header), index=np.arange(len(rows)) + position + 2)
    return frame.drop(index=frame.index[_empty_rows(frame)])


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        _check_size(file.metadata.num_rows, file.metadata.num_columns)
        # Without pandas' own metadata a saved index is a column like any other.
        frame = file.read().to_pandas(ignore_metadata=True)
    frame.index += 1
    return frame


def _read_statistical(path: Path, reading: Reading) -> pd.DataFrame:
    """SPSS and Stata columns with value labels are read as those labels."""
    import pyreadstat

    read = getattr(pyreadstat, f"read_{STATISTICAL[path.suffix.lower()]}")
    frame, metadata = read(str(path), encoding=reading.encoding, row_limit=MAX_ROWS + 1)
    frame = pyreadstat.set_value_labels(frame, metadata)
    frame.index += 1
    return frame
