"""How a workbook shows its numbers, which calamine does not tell.

A cell that shows 91.8% stores 0.918, and an id that shows 7301.10 stores 7301.1. The formats are
read from `.xlsx` and `.xlsm` files, and percentages also from `.ods`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

type Place = tuple[int, int]  # A cell's row and column, from 0.

BUILT_IN_FORMATS = {"2": "0.00", "9": "0%", "10": "0.00%"}
LITERAL = r'"[^"]*"|[\\_*].|\[[^]]*\]'
ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
ODS_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


@dataclass(frozen=True)
class NumberFormat:
    is_percent: bool = False
    whole_digits: int = 0  # At least so many are shown before the decimal mark,
    decimals: int = 0  # and so many after it.

    def padded(self, number: float) -> str | None:
        """The number with the zeros that the format adds. None if it hides digits instead."""
        width = self.whole_digits + (self.decimals + 1 if self.decimals else 0)
        shown = f"{number:0{width}.{self.decimals}f}"
        return shown if float(shown) == number else None


def read_number_formats(path: Path, sheet: str) -> dict[Place, NumberFormat]:
    """Of the sheet's cells that show a percentage, or a fixed count of digits."""
    if not is_zipfile(path):
        return {}
    with ZipFile(path) as book:
        if "content.xml" in book.namelist():
            return dict.fromkeys(_ods_percentages(book, sheet), NumberFormat(is_percent=True))
        if {"xl/workbook.xml", "xl/styles.xml"} <= set(book.namelist()):
            return dict(_xlsx_formats(book, sheet))
    return {}


def _parse_format(code: str) -> NumberFormat | None:
    bare = re.sub(LITERAL, "", code).split(";")[0].strip()
    if "%" in bare:
        return NumberFormat(is_percent=True)
    digits = re.fullmatch(r"#*(0+)(?:\.(0+))?", bare)
    return NumberFormat(False, len(digits[1]), len(digits[2] or "")) if digits else None


def _xlsx_styles(book: ZipFile) -> dict[str, NumberFormat]:
    """By the number with which a cell names its style."""
    styles = ElementTree.fromstring(book.read("xl/styles.xml"))
    custom = styles.iterfind("{*}numFmts/{*}numFmt")
    codes = BUILT_IN_FORMATS | {code.get("numFmtId"): code.get("formatCode", "") for code in custom}
    found = [
        _parse_format(codes.get(style.get("numFmtId"), ""))
        for style in styles.iterfind("{*}cellXfs/{*}xf")
    ]
    return {str(number): style for number, style in enumerate(found) if style}


def _xlsx_member(book: ZipFile, sheet: str) -> str:
    listed = ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    entry = next(entry for entry in listed if entry.get("name") == sheet)
    link_id = next(value for name, value in entry.items() if name.endswith("}id"))
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    target = next(link.attrib["Target"] for link in links if link.get("Id") == link_id)
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _xlsx_formats(book: ZipFile, sheet: str) -> Iterator[tuple[Place, NumberFormat]]:
    """A row or a cell that does not give its place follows the one before."""
    styles = _xlsx_styles(book)
    if not styles:
        return
    row = -1
    with book.open(_xlsx_member(book, sheet)) as member:
        for _, element in ElementTree.iterparse(member):
            if element.tag.rpartition("}")[2] != "row":
                continue
            row = int(element.get("r", row + 2)) - 1
            column = -1
            for cell in element:
                column = _column_number(cell.attrib["r"]) if "r" in cell.attrib else column + 1
                if cell.get("s") in styles:
                    yield (row, column), styles[cell.attrib["s"]]
            element.clear()


def _column_number(reference: str) -> int:
    """From 0, of a cell such as `AB12`."""
    number = 0
    for letter in reference.rstrip("0123456789"):
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1


def _ods_percentages(book: ZipFile, sheet: str) -> Iterator[Place]:
    """One element may stand for a run of equal rows or cells."""
    tables = ElementTree.fromstring(book.read("content.xml")).iter(f"{ODS_TABLE}table")
    table = next(table for table in tables if table.get(f"{ODS_TABLE}name") == sheet)
    top = 0
    for row in table.iter(f"{ODS_TABLE}table-row"):
        bottom = top + int(row.get(f"{ODS_TABLE}number-rows-repeated", 1))
        left = 0
        for cell in row:
            right = left + int(cell.get(f"{ODS_TABLE}number-columns-repeated", 1))
            if cell.get(ODS_VALUE_TYPE) == "percentage":
                yield from product(range(top, bottom), range(left, right))
            left = right
        top = bottom
