"""The tables that commands write."""

from pathlib import Path

import pandas as pd

from fabnb.errors import InputError
from fabnb.files import replacing
from fabnb.serving.spreadsheet import as_csv

SHEET_ROWS = 1_048_575


def check_ending(output: Path) -> None:
    if output.suffix.lower() not in (".csv", ".parquet", ".xlsx"):
        raise InputError(f"{output} must end in .csv, .parquet or .xlsx.")


def write_table(table: pd.DataFrame, output: Path) -> None:
    ending = output.suffix.lower()
    if ending == ".xlsx" and len(table) > SHEET_ROWS:
        raise InputError(f"A sheet holds {SHEET_ROWS:,} rows. Write .csv or .parquet instead.")
    with replacing(output) as file:
        if ending == ".csv":  # The byte order mark makes Excel read the file as UTF-8.
            file.write_text(as_csv(table), encoding="utf-8-sig", newline="\n")
        elif ending == ".parquet":
            table.to_parquet(file, index=False)
        else:
            as_text = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
            table.to_excel(file, index=False, engine="xlsxwriter", engine_kwargs=as_text)
