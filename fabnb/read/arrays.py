"""Read Seagate's layout: `X_<split>.npy` of `[unit, step, feature]`, and `label_<split>.npy`.

The last feature is 1 where a step is only padding. The labels have a pair of columns for each task:
(1, 0) is a pass, (0, 1) a fail, and (0, 0) unmeasured.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb.config.options import Target
from fabnb.errors import InputError
from fabnb.study.audit import Audit
from fabnb.study.layout import Feature, Layout
from fabnb.study.study import Study

SPLITS = {"train": "train", "val": "validation", "test": "test"}  # From their names to ours.
UNITS_PER_COPY = 4096


def are_arrays(files: list[Path]) -> bool:
    return files[0].suffix.lower() == ".npy"


def read_arrays(
    files: list[Path], targets: dict[str, Target], audit: Audit, saved: Layout | None = None
) -> Study:
    """`targets` names the tasks in order. With a `saved` layout, the units are to be scored."""
    by_name = {path.stem.lower(): path for path in files}
    paths = {split: by_name[f"x_{split}"] for split in SPLITS if f"x_{split}" in by_name}
    if len(by_name) < len(files) or len(paths) < (1 if saved else len(SPLITS)):
        raise InputError(
            "Arrays must be one folder's X_train.npy, X_val.npy and X_test.npy, with their "
            f"label_*.npy files. Found: {', '.join(path.name for path in files)}."
        )
    if not all(target.binary for target in targets.values()):
        raise InputError("The labels of arrays are pass/fail. Give every target `fail: 1`.")

    arrays = _load_alike(paths, saved)
    results = []
    for split, array in arrays.items():
        labels = by_name.get(f"label_{split}", paths[split].with_name(f"label_{split}.npy"))
        results.append(_results(labels, len(array), len(targets), may_be_absent=bool(saved)))
    layout = _layout(next(iter(arrays.values())), targets)
    values = _values(list(arrays.values()), _chosen_features(layout, saved or layout, files[0]))
    units = _units(arrays, to_score=bool(saved))
    _note(arrays, layout, audit)
    targets_frame = pd.DataFrame(np.concatenate(results), columns=list(targets))
    return Study(units, pd.DataFrame(index=units.index), targets_frame, values, saved or layout)


def _load(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except OSError, ValueError, EOFError:
        raise InputError(
            f"{path} is missing, cut off or not an array. If it is a Git LFS pointer, run "
            "`git lfs pull` in its repository."
        ) from None


def _load_alike(paths: dict[str, Path], saved: Layout | None) -> dict[str, np.ndarray]:
    """Each split's array. They must all have the same steps and features."""
    arrays = {split: _load(path) for split, path in paths.items()}
    first = next(iter(arrays.values()))
    for split, array in arrays.items():
        is_alike = array.ndim == 3 and array.shape[1:] == first.shape[1:]
        if not is_alike or (saved and array.shape[1] != len(saved.steps)):
            raise InputError(
                f"{paths[split]} has shape {array.shape}, unlike the study's other arrays."
            )
    return arrays


def _results(path: Path, units: int, tasks: int, *, may_be_absent: bool) -> np.ndarray:
    if may_be_absent and not path.exists():
        return np.full((units, tasks), np.nan)
    pairs = _load(path)
    shape = (units, 2 * tasks)
    if pairs.shape != shape:
        raise InputError(
            f"{path} has shape {pairs.shape}, not {shape}: a row for each unit, and a "
            "pair of columns for each task. Name every task under `targets`, in order."
        )
    passed = pairs[:, ::2] == 1
    failed = pairs[:, 1::2] == 1
    return np.select([failed, passed], [1.0, 0.0], np.nan)


def _layout(array: np.ndarray, targets: dict[str, Target]) -> Layout:
    _, steps, features_and_padding = array.shape
    return Layout(
        steps=[f"step {number}" for number in range(1, steps + 1)],
        features=[Feature(sensor=f"feature {number}") for number in range(1, features_and_padding)],
        context=[],
        targets=targets,
    )


def _chosen_features(found: Layout, wanted: Layout, file: Path) -> np.ndarray:
    """Where each wanted feature is in the arrays."""
    names = pd.Index([feature.sensor for feature in found.features])
    chosen = names.get_indexer([feature.sensor for feature in wanted.features])
    if (chosen < 0).any():
        raise InputError(f"{file} has {len(names)} features, fewer than the model's arrays.")
    return chosen


def _values(arrays: list[np.ndarray], features: np.ndarray) -> np.ndarray:
    """All units, with NaN for padding. They may not fit in memory, so they are kept on disk."""
    shape = (sum(map(len, arrays)), arrays[0].shape[1], len(features))
    with tempfile.TemporaryFile() as file:  # The map outlives the file's name.
        values = np.memmap(file, np.float32, "w+", shape=shape)
    done = 0
    for array in arrays:
        for start in range(0, len(array), UNITS_PER_COPY):
            block = array[start : start + UNITS_PER_COPY]
            is_padding = block[:, :, -1:] == 1
            values[done : done + len(block)] = np.where(is_padding, np.nan, block[:, :, features])
            done += len(block)
    return values


def _units(arrays: dict[str, np.ndarray], *, to_score: bool) -> pd.DataFrame:
    ids = [f"{split}/{row + 1}" for split, array in arrays.items() for row in range(len(array))]
    units = pd.DataFrame({"unit": ids, "lot": "", "domain": "", "chamber": ""})
    units = units.assign(time=np.nan, arrival=np.nan)
    if to_score:
        return units.assign(named=False, conflicting_rows=1)
    sizes = [len(array) for array in arrays.values()]
    return units.assign(split=np.repeat([SPLITS[split] for split in arrays], sizes))


def _note(arrays: dict[str, np.ndarray], layout: Layout, audit: Audit) -> None:
    audit.count("units", "found", sum(map(len, arrays.values())))
    for split, array in arrays.items():
        audit.count("units", f"kept: the publisher's {SPLITS[split]} set", len(array))
    for name in layout.targets:
        audit.role(name, "target")
    for feature in layout.features:
        audit.role(feature.sensor, "sensor")
