"""A decision's readings as the bytes that the log holds, with the names of their columns."""

import json

import numpy as np

from fabnb.serving.log.database import Database
from fabnb.study.layout import Layout

STORED_TYPE = "<f4"


def layout_number(database: Database, layout: Layout) -> int:
    """The row of `layouts` that names these columns. It is added if there is none."""
    names = json.dumps(layout.column_names)
    database.rows("INSERT OR IGNORE INTO layouts (columns) VALUES (?)", names)
    return database.value("SELECT layout FROM layouts WHERE columns = ?", names)


def pack(table: np.ndarray) -> list[bytes]:
    return [readings.tobytes() for readings in table.astype(STORED_TYPE)]


def unpack(
    database: Database, packed: np.ndarray, layout_numbers: np.ndarray, layout: Layout
) -> np.ndarray:
    """`Study.values` for `layout`. Another model may have logged them, so columns go by name."""
    wanted = layout.column_names
    table = np.full((len(packed), len(wanted)), np.nan, np.float32)
    for number in set(layout_numbers):
        names = json.loads(database.value("SELECT columns FROM layouts WHERE layout = ?", number))
        position_of = {name: position for position, name in enumerate(names)}
        was_logged = np.array([name in position_of for name in wanted], bool)
        positions = [position_of[name] for name in wanted if name in position_of]

        rows = layout_numbers == number
        stored = np.frombuffer(b"".join(packed[rows]), STORED_TYPE).reshape(rows.sum(), len(names))
        table[np.ix_(rows, was_logged)] = stored[:, positions]
    return table.reshape(len(packed), len(layout.steps), len(layout.features))
