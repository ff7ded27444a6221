"""Files whose cells have types: workbooks, Parquet, and those of SAS, SPSS and Stata."""

import re
import zipfile
from datetime import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from federation.errors import InputError
from federation.intake import cells
from federation.intake.layout import EMPTY_FILE, check_size, empty_rows, find_header
from federation.study.limits import MAX_ROWS, MAX_ROWS_ABOVE_HEADER, MAX_WORKBOOK_BYTES, MAX_WORKBOOK_CELLS
from federation.study.mapping import Reading
from federation.study.problems import listed

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
STATISTICAL = {".sas7bdat": "sas7bdat", ".xpt": "xport", ".sav": "sav", ".zsav": "sav", ".dta": "dta"}

_LARGE_WORKBOOK = (
    f"it is past a workbook's limit of {MAX_WORKBOOK_BYTES // 2**20} MB unpacked, or of "
    f"{MAX_WORKBOOK_CELLS:,} cells up to a sheet's last one; delete any stray cell, or save it as CSV."
)
# pyreadstat knows only the commonest display formats, and would leave a date in another as a number.
_DATE_FORMATS = re.compile(
    r"%-?t?d.*|((DDMMYY|MMDDYY|YYMMDD)[A-Z]?|MONYY|YYMON|WORDDAT[EX]|WEEKDAT[EX]|(IS|[BE])8601DA|NLDATE"
    r"|EURDFD[DE]|DATE)\d*\.?"
)
_DATE_TIME_FORMATS = re.compile(r"%-?t[cC].*|((IS|[BE])8601D[TNZ]|NLDATM|DTDATE|MDYAMPM|DATEAMPM)[\d.]*")


def read_workbook(path: Path, reading: Reading, names: set[str]) -> pd.DataFrame:
    sheets = _sheets(path, reading.sheet)
    headers = {
        name: find_header(sheet.to_python(skip_empty_area=False, nrows=MAX_ROWS_ABOVE_HEADER + 1), names)
        for name, sheet in sheets.items()
    }
    chosen = max(headers, key=lambda name: headers[name].fit)
    fit, position, header = headers[chosen]
    rivals = [name for name in headers if headers[name].fit.names_found == fit.names_found > 0]
    if len(rivals) > 1:
        raise InputError(
            f"{len(rivals)} sheets have these columns; declare `sheet` under `reading` (`--sheet` in "
            "`fedsurv init`).",
            private=f"they are {listed(rivals, 12)}",
        )
    if not header:
        raise InputError(EMPTY_FILE)
    if np.prod(np.add(sheets[chosen].end, 1)) > MAX_WORKBOOK_CELLS:
        raise InputError(_LARGE_WORKBOOK)
    rows = sheets[chosen].to_python(skip_empty_area=False, empty_as_none=True)[position + 1 :]
    frame = pd.DataFrame(rows, columns=list(header), index=np.arange(len(rows)) + position + 2)
    return frame.drop(index=frame.index[empty_rows(frame)])


def _sheets(path: Path, only: str | None) -> dict[str, Any]:
    from python_calamine import CalamineError, CalamineWorkbook

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise InputError(_LARGE_WORKBOOK)
    try:
        # From the open file, its kind is told by its content, since many an .xls file is none.
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            if only and only not in workbook.sheet_names:
                raise InputError(
                    f"it has no sheet `{only}`; correct `sheet` under `reading`.",
                    private=f"its sheets are {listed(workbook.sheet_names, 12)}",
                )
            names = [only] if only else workbook.sheet_names
            return {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except CalamineError as error:
        if "limit exceeded" in str(error):
            raise InputError(_LARGE_WORKBOOK) from None
        raise


def read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(path)
    size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    check_size(metadata.num_rows, metadata.num_columns, size)
    # As a dictionary, a long text that many rows share is held once.
    with pyarrow.parquet.ParquetFile(path, read_dictionary=range(metadata.num_columns)) as file:
        table = file.read()
    columns = [
        _as_written(column) if column.type == pa.float32() or pa.types.is_decimal(column.type) else column
        for column in table.columns
    ]
    # Without pandas' own metadata a saved index is a column like any other.
    frame = pa.Table.from_arrays(columns, table.column_names).to_pandas()
    frame.index += 1
    return frame


def read_statistical(path: Path, reading: Reading) -> pd.DataFrame:
    import pyreadstat

    kind = STATISTICAL[path.suffix.lower()]

    def read(**options: Any) -> tuple[pd.DataFrame, Any]:
        reader = getattr(pyreadstat, f"read_{kind}")
        return reader(str(path), encoding=reading.encoding, row_limit=MAX_ROWS + 1, **options)

    _, metadata = read(metadataonly=True)
    check_size(metadata.number_rows or 0, metadata.number_columns)
    formats = set(filter(None, metadata.original_variable_types.values()))
    frame, metadata = read(
        extra_date_formats=list(filter(_DATE_FORMATS.fullmatch, formats)),
        extra_datetime_formats=list(filter(_DATE_TIME_FORMATS.fullmatch, formats)),
    )
    for name, column in frame.items():
        if period := re.match("%-?t([wmqh])", metadata.original_variable_types.get(name) or ""):
            # Stata counts these from 1960. As a month of a year they are dates, but none to count days from.
            years = 1960 + column / {"w": 52, "m": 12, "q": 4, "h": 2}[period[1]] + 1e-6
            frame[name] = years.map(
                lambda year: f"{year // 1:.0f}-{year % 1 * 12 // 1 + 1:02.0f}", na_action="ignore"
            )
        elif metadata.readstat_variable_types.get(name) == "float" and column.dtype.kind == "f":
            frame[name] = _as_written(pa.array(column.to_numpy(np.float32))).to_numpy()
        elif column.dtype == object and any(isinstance(cell, time) for cell in column.dropna()[:1]):
            # As a time of day, a duration has lost its whole days.
            counts = read(usecols=[name], disable_datetime_conversion=True)[0][name]
            frame[name] = pd.to_timedelta(counts, "ms" if kind == "dta" else "s")
    for name, labels in metadata.variable_value_labels.items():
        frame[name] = _labelled(frame[name], labels)
    frame.index += 1
    return frame


def _as_written(numbers: Any) -> Any:
    """The 64-bit floats with the same shortest digits, so that a 32-bit 1.2 is not 1.2000000477."""
    return numbers.cast(pa.string()).cast(pa.float64())


def _labelled(column: pd.Series, labels: dict[Any, str]) -> pd.Categorical:
    positions, codes = pd.factorize(column)
    found = [cells.labelled(code, labels.get(code)) for code in codes.tolist()]
    places, distinct = pd.factorize(np.array([*found, None], dtype=object))
    return pd.Categorical.from_codes(places[positions], pd.Index(distinct, dtype=object))
