"""From a file to a DataFrame whose index holds the row numbers that its owner sees."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from federation.errors import InputError
from federation.intake.cells import spelling
from federation.intake.columns import fold
from federation.intake.delimited import read_delimited
from federation.intake.layout import EMPTY_FILE, check_size, empty_rows, find_header, is_blank
from federation.study.limits import MAX_DATA_BYTES, MAX_ROWS
from federation.study.mapping import Reading
from federation.study.problems import counted, listed

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
STATISTICAL = {".sas7bdat": "sas7bdat", ".xpt": "xport", ".sav": "sav", ".zsav": "sav", ".dta": "dta"}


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
            frame = read_delimited(path, reading, names, set(map(fold, labels)))
        check_size(*frame.shape)
        frame = _name_columns(frame)
    except InputError as error:
        raise InputError(
            f"{where}: {error}", private=error.private and f"  {where}: {error.private}"
        ) from None
    except (FileNotFoundError, PermissionError) as error:
        cause = "there is no such file" if isinstance(error, FileNotFoundError) else "it may not be read"
        raise InputError(f"{where}: {cause}; check its path.", private=f"  {path}") from None
    except UnicodeError:
        raise InputError(
            f"{where}: it is not text in {reading.encoding or 'UTF-8'}; save it as CSV UTF-8, or declare its "
            "`encoding` under `reading` (`--encoding` in `fedsurv init`), such as cp1252 or utf-16."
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


def _name_columns(frame: pd.DataFrame) -> pd.DataFrame:
    headers = [spelling(name) for name in frame.columns]
    if repeated := [name for name, count in Counter(headers).items() if name and count > 1]:
        raise InputError(
            f"its header has {counted(len(repeated), 'duplicate column name')}; give each column its own.",
            private=f"more than one column is named {listed([f'`{name}`' for name in repeated])}",
        )
    frame.columns = [name or f"Unnamed: {position}" for position, name in enumerate(headers)]
    unnamed = [frame.columns[position] for position, name in enumerate(headers) if not name]
    empty = [name for name in unnamed if is_blank(frame[name]).all()]
    return frame.drop(columns=empty) if empty else frame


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
    headers = {name: find_header(rows, names) for name, rows in sheets.items()}
    sheet = max(headers, key=lambda name: headers[name].fit)
    fit, position, header = headers[sheet]
    rivals = [name for name in headers if headers[name].fit.names_found == fit.names_found > 0]
    if len(rivals) > 1:
        raise InputError(
            f"{len(rivals)} sheets have these columns; declare `sheet` under `reading` (`--sheet` in "
            "`fedsurv init`).",
            private=f"they are {listed(rivals, 12)}",
        )
    if not header:
        raise InputError(EMPTY_FILE)
    rows = [[None if cell == "" else cell for cell in row] for row in sheets[sheet][position + 1 :]]
    frame = pd.DataFrame(rows, columns=list(header), index=np.arange(len(rows)) + position + 2)
    return frame.drop(index=frame.index[empty_rows(frame)])


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        check_size(file.metadata.num_rows, file.metadata.num_columns)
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
