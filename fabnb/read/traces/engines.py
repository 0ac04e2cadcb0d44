"""Where the work on traces runs: on this machine's cores, or on Spark's executors."""

import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fabnb.errors import InputError

WORKERS = min(os.cpu_count() or 1, 8)

type Engine = Local | Spark


class Local:
    """Threads, since Arrow and NumPy do the heavy work outside Python's lock."""

    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: list[Task]
    ) -> Iterator[Result]:
        """Each task's result, in the order of the tasks."""
        with ThreadPoolExecutor(WORKERS) as pool:
            yield from pool.map(function, tasks)

    def regroup[Task, Piece, Result](
        self,
        split: Callable[[Task], Iterator[tuple[int, Piece]]],
        tasks: list[Task],
        reduce: Callable[[Iterable[Piece]], Result],
    ) -> list[Result]:
        """Split each task into pieces, each for a numbered bucket, and reduce each bucket's.

        The pieces wait in the temporary folder, and come to `reduce` in no fixed order.
        """
        with tempfile.TemporaryDirectory(prefix="fabnb-") as folder:
            try:
                list(self.map(partial(_write_pieces, split, Path(folder)), list(enumerate(tasks))))
            except OSError as error:
                raise InputError(
                    f"Traces could not be regrouped in {folder} ({error}). "
                    "Point the TMPDIR variable at a folder with as much room as the traces take."
                ) from None
            buckets = [_read_pieces(bucket) for bucket in sorted(Path(folder).iterdir())]
            return list(self.map(reduce, buckets))


def _write_pieces[Task](
    split: Callable[[Task], Iterator[tuple[int, Any]]], folder: Path, numbered: tuple[int, Task]
) -> None:
    """Each bucket is a folder, in which each task has a file of its own."""
    number, task = numbered
    for bucket, piece in split(task):
        path = folder / str(bucket) / str(number)
        path.parent.mkdir(exist_ok=True)
        with path.open("ab") as file:
            pickle.dump(piece, file)


def _read_pieces(bucket: Path) -> Iterator[Any]:
    for path in bucket.iterdir():
        with path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)


class Spark:
    """The same two operations as `Local`, in the running Spark session or else a new one."""

    def __init__(self) -> None:
        if not find_spec("pyspark"):
            raise InputError("`traces.engine: spark` needs Java and: pip install 'fabnb[spark]'")
        from pyspark.sql import SparkSession

        # Otherwise workers start `python3`, which may lack fabnb, be another version or not exist.
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        self._context = SparkSession.builder.appName("fabnb").getOrCreate().sparkContext

    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: list[Task]
    ) -> Iterator[Result]:
        spread = self._context.parallelize(tasks, len(tasks))
        for result in spread.map(partial(_result_or_refusal, function)).collect():
            if isinstance(result, InputError):
                raise result
            yield result

    def regroup[Task, Piece, Result](
        self,
        split: Callable[[Task], Iterator[tuple[int, Piece]]],
        tasks: list[Task],
        reduce: Callable[[Iterable[Piece]], Result],
    ) -> list[Result]:
        pieces = self._context.parallelize(tasks, len(tasks)).flatMap(split)
        return pieces.groupByKey(len(tasks)).values().map(reduce).collect()


def _result_or_refusal[Task](function: Callable[[Task], Any], task: Task) -> Any:
    """If a refusal were raised, Spark would try again, and then bury it in a Java trace."""
    try:
        return function(task)
    except InputError as error:
        return error
