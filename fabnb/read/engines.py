"""Where the work on traces runs: on this machine's cores, or on Spark's executors."""

import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fabnb.errors import InputError

WORKERS = min(os.cpu_count() or 1, 8)
Splitter = Callable[[Any], Iterator[tuple[int, Any]]]  # A task's parts, each with its bucket.


class Local:
    def map(self, function: Callable[[Any], Any], tasks: list) -> Iterator[Any]:
        with ThreadPoolExecutor(WORKERS) as pool:
            yield from pool.map(function, tasks)

    def regroup(self, split: Splitter, tasks: list, reduce: Callable[[Iterable], Any]) -> list:
        """`reduce` of each bucket's parts, which wait in the temporary folder."""

        def write(number: int) -> None:
            for bucket, part in split(tasks[number]):
                Path(folder, str(bucket)).mkdir(exist_ok=True)
                with open(Path(folder, str(bucket), str(number)), "ab") as file:
                    pickle.dump(part, file, protocol=5)

        def parts(bucket: Path) -> Iterator[Any]:
            for path in bucket.iterdir():
                with path.open("rb") as file:
                    while file.peek(1):
                        yield pickle.load(file)

        with tempfile.TemporaryDirectory(prefix="fabnb-") as folder:
            try:
                list(self.map(write, list(range(len(tasks)))))
            except OSError as error:
                raise InputError(
                    f"Traces could not be regrouped in {folder} ({error}). "
                    "Point the TMPDIR variable at a folder with as much room as the traces take."
                ) from None
            return list(self.map(reduce, list(map(parts, sorted(Path(folder).iterdir())))))


class Spark:
    def __init__(self) -> None:
        if not find_spec("pyspark"):
            raise InputError("`traces.engine: spark` needs Java and: pip install 'fabnb[spark]'")
        from pyspark.sql import SparkSession

        self.context = SparkSession.builder.appName("fabnb").getOrCreate().sparkContext

    def map(self, function: Callable[[Any], Any], tasks: list) -> Iterator[Any]:
        def guarded(task: Any) -> Any:
            try:
                return function(task)
            except InputError as error:  # Spark would try again, and bury it in a Java trace.
                return error

        for result in self.context.parallelize(tasks, len(tasks)).map(guarded).collect():
            if isinstance(result, InputError):
                raise result
            yield result

    def regroup(self, split: Splitter, tasks: list, reduce: Callable[[Iterable], Any]) -> list:
        parts = self.context.parallelize(tasks, len(tasks)).flatMap(split)
        return parts.groupByKey(len(tasks)).values().map(reduce).collect()
