"""Read Seagate's layout: `X_<split>.npy` of `[unit, step, feature]`, and `label_<split>.npy`."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb.config.options import Target
from fabnb.errors import InputError
from fabnb.study.audit import Audit
from fabnb.study.study import Feature, Layout, Study

SPLITS = {"train": "train", "val": "validation", "test": "test"}
BLOCK = 4096  # Units copied at a time.


def read_arrays(
    files: list[Path], targets: dict[str, Target], audit: Audit, saved: Layout | None = None
) -> Study:
    """`targets` names the tasks in order. The last feature is 1 on padding, which becomes NaN."""
    by_name = {path.stem.lower(): path for path in files}
    splits = [split for split in SPLITS if f"x_{split}" in by_name]
    if len(by_name) < len(files) or (len(splits) < len(SPLITS) and not saved) or not splits:
        raise InputError(
            "Arrays must be one folder's X_train.npy, X_val.npy and X_test.npy, with their "
            f"label_*.npy files. Found: {', '.join(path.name for path in files)}."
        )
    if not all(target.binary for target in targets.values()):
        raise InputError("The labels of arrays are pass/fail. Give every target `fail: 1`.")
    arrays = [_load(by_name[f"x_{split}"]) for split in splits]
    shape = (len(saved.steps), 0) if saved else arrays[0].shape[1:]
    outcomes = []
    for split, array in zip(splits, arrays, strict=True):
        path = by_name[f"x_{split}"]
        if array.ndim != 3 or array.shape[1:] != (shape[0], arrays[0].shape[2]):
            raise InputError(f"{path} has shape {array.shape}, unlike the study's other arrays.")
        labels = by_name.get(f"label_{split}", path.with_name(f"label_{split}.npy"))
        wanted = (len(array), 2 * len(targets))
        pairs = np.zeros(wanted) if saved and not labels.exists() else _load(labels)
        if pairs.shape != wanted:
            raise InputError(
                f"{labels} has shape {pairs.shape}, not {wanted}: a row for each unit, and a "
                "pair of columns for each task. Name every task under `targets`, in order."
            )
        outcomes.append(np.select([pairs[:, 1::2] == 1, pairs[:, ::2] == 1], [1.0, 0.0], np.nan))
    names = [f"feature {i + 1}" for i in range(arrays[0].shape[2] - 1)]
    layout = saved or Layout(
        steps=[f"step {i + 1}" for i in range(shape[0])],
        features=[Feature(sensor=name) for name in names],
        context=[],
        targets=targets,
    )
    picked = pd.Index(names).get_indexer([feature.sensor for feature in layout.features])
    if (picked < 0).any():
        raise InputError(f"{files[0]} has {len(names)} features, fewer than the model's arrays.")
    sizes = [len(array) for array in arrays]
    with tempfile.TemporaryFile() as backing:  # The map outlives the name.
        values = np.memmap(backing, np.float32, "w+", shape=(sum(sizes), shape[0], len(picked)))
    done = 0
    for array in arrays:
        for start in range(0, len(array), BLOCK):
            block = array[start : start + BLOCK]
            padding = block[:, :, -1:] == 1
            values[done : done + len(block)] = np.where(padding, np.nan, block[:, :, picked])
            done += len(block)
    ids = [f"{s}/{row + 1}" for s, size in zip(splits, sizes, strict=True) for row in range(size)]
    units = pd.DataFrame({"unit": ids, "lot": "", "domain": "", "chamber": ""})
    units = units.assign(time=np.nan, arrival=np.nan)
    if saved:
        units = units.assign(named=False, listed=True, runs=1)
    else:
        units["split"] = np.repeat([SPLITS[split] for split in splits], sizes)
    audit.count("units", "found", len(units))
    for split, size in zip(splits, sizes, strict=True):
        audit.count("units", f"kept: the publisher's {SPLITS[split]} set", size)
    for name in [*targets, *names]:
        audit.role(name, "target" if name in targets else "sensor")
    frame = pd.DataFrame(np.concatenate(outcomes), columns=list(targets))
    return Study(units, pd.DataFrame(index=units.index), frame, values, layout)


def _load(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except OSError, ValueError, EOFError:
        raise InputError(
            f"{path} is missing, cut off or not an array. If it is a Git LFS pointer, run "
            "`git lfs pull` in its repository."
        ) from None
