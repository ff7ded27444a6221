"""From a file to a DataFrame whose index holds the row numbers that its owner sees."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from federation.errors import InputError
from federation.intake import typed_files
from federation.intake.cells import spelling
from federation.intake.columns import Table, fold
from federation.intake.delimited import read_delimited
from federation.intake.layout import EMPTY_FILE, check_cells, check_size, is_blank, without_totals
from federation.progress import working
from federation.study.mapping import Reading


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
        if not (size := path.stat().st_size):
            raise InputError(EMPTY_FILE)
        check_size(0, 0, size)
        with working(f"reading {path.name}"):
            if suffix in typed_files.WORKBOOKS:
                frame = typed_files.read_workbook(path, reading, names)
            elif suffix in typed_files.PARQUET:
                frame = typed_files.read_parquet(path)
            elif suffix in typed_files.STATISTICAL:
                frame = typed_files.read_statistical(path, reading)
            else:
                frame = read_delimited(path, reading, names, set(map(fold, labels)))
        check_size(*frame.shape)
        check_cells(frame)
        frame = without_totals(_name_columns(frame))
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
            "`encoding` under `reading` (`--encoding` in `fedsurv init`), such as cp1252 or cp1250."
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
    frame.attrs.setdefault("decimal", "")  # Where numbers have a type, no mark is usual in text.
    return frame


def note_encoding(table: Table) -> None:
    if table.frame.attrs.get("encoding") == "cp1252" and not table.reading.encoding:
        table.problems.note(
            "it is read as Western European text. If its letters come out wrong, declare `encoding` under "
            "`reading` (`--encoding`), such as cp1250 or cp1251."
        )


def describe_file(file: str, site: str) -> str:
    """How a message about a table opens."""
    return ", ".join(filter(None, (site and f"Site {site}", file)))


def _name_columns(frame: pd.DataFrame) -> pd.DataFrame:
    headers = [spelling(name) for name in frame.columns]
    frame.columns = [name or f"Unnamed: {position}" for position, name in enumerate(headers)]
    unnamed = [frame.columns[position] for position, name in enumerate(headers) if not name]
    empty = [name for name in unnamed if is_blank(frame[name]).all()]
    return frame.drop(columns=empty) if empty else frame
