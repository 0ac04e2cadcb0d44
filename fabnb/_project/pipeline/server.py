"""Runs the notebooks of one `dvc repro`, each in a fork, so that libraries are imported once.

DVC asks for one stage at a time. Meanwhile spare cores run, into a scratch folder, the stages
that it is likely to ask for. Such a result counts only if it is asked for with the same inputs.
"""

import gc
import importlib
import os
import select
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import psutil
from ruamel.yaml import YAML

from fabnb._project.pipeline.runner import PROCESSES, partial_notebook, run_notebook
from fabnb._project.pipeline.stages import NETWORK_STAGES, STAGES, TRAINING_STAGES, read_record
from fabnb.networks import dedicate_process

LIBRARIES = ("fabnb._project.pipeline.stage", "sklearn.ensemble", "lightgbm", "ipykernel.debugger")
MOST_AT_ONCE = 4
SIDE_STAGES = ("baselines", "pretrain", "monitor")  # They yield the cores to a longer chain.


class StageRun:
    """A study's stage, as `dvc.yaml` declares it."""

    def __init__(self, stage: str, study: str, declared: dict, scratch: Path) -> None:
        self.stage, self.study, self.record = stage, study, read_record(Path(), study, stage)
        self.deps = [Path(name.replace("${item}", study)) for name in declared["deps"]]
        self.output, self.ahead = Path("results", study, stage), scratch / f"{stage}@{study}"
        self.log = scratch / f"{stage}@{study}.log"
        self.seen: dict[Path, int] = {}
        # A saved model builds on the last one, and two processes cannot share a GPU's memory.
        self.waits = "'persist'" in str(declared["outs"]) or bool(
            stage in NETWORK_STAGES and shutil.which("nvidia-smi")
        )
        self.process, self.due = PROCESSES.Process(), self.record["applies"]

    def inputs(self) -> dict[Path, int]:
        files = [file for dep in self.deps for file in (dep, *dep.rglob("*")) if file.is_file()]
        return {file: file.stat().st_mtime_ns for file in files}

    def preload(self) -> None:
        if self.due and self.stage in TRAINING_STAGES:
            os.environ["KERAS_BACKEND"] = self.record["settings"]["backend"]
            _preload("keras")

    def start(self, early: bool) -> None:
        self.preload()
        self.seen = self.inputs()
        self.log.write_text("")
        self.process = PROCESSES.Process(target=self._run, args=(early,))
        self.process.start()

    def _run(self, early: bool) -> None:
        if early:  # Its progress bars wait for its turn.
            os.dup2(os.open(self.log, os.O_WRONLY), 2)
        os.nice(5 * (self.stage in SIDE_STAGES))
        results = self.ahead if early else Path("results").resolve()
        run_notebook(Path.cwd(), self.stage, self.study, results)

    def stop(self) -> None:
        if self.process.is_alive():
            self.process.kill()
            partial_notebook(Path(), self.stage, self.study).unlink(missing_ok=True)
        shutil.rmtree(self.ahead, ignore_errors=True)


def serve(listener: socket.socket, scratch: Path, dvc: psutil.Process) -> NoReturn:
    jobs: dict[tuple[str, ...], StageRun] = {}
    try:
        dedicate_process()
        os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # Spinning would starve other stages.
        os.environ["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"  # Or the unused debugger warns.
        _preload(*LIBRARIES)
        declared = YAML(typ="safe").load(Path("dvc.yaml"))["stages"]
        for study in sorted(path.name for path in Path("results/settings").glob("*/")):
            for stage in STAGES:
                own = declared.get(stage, {}).get("do", {})
                if own.get("cmd") == f"python -m fabnb stage {stage} ${{item}}":
                    jobs[stage, study] = StageRun(stage, study, own, scratch)
        while dvc.status() != psutil.STATUS_ZOMBIE:
            if select.select([listener], [], [], 0.05)[0]:
                with listener.accept()[0] as client:
                    if wanted := jobs.get(tuple(client.recv(4096).decode().split(" ", 1))):
                        client.sendall(b"%d" % _finish(wanted, list(jobs.values()), client))
    except KeyboardInterrupt, ConnectionError, psutil.NoSuchProcess:
        pass
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        for job in jobs.values():
            job.stop()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)


def _preload(*modules: str) -> None:
    for module in modules:
        with suppress(Exception):  # The stage that needs it will say what is wrong.
            importlib.import_module(module)
    gc.freeze()  # Or each fork would copy the memory that its collector walks.


def _finish(wanted: StageRun, jobs: list[StageRun], client: socket.socket) -> int:
    if wanted.process.exitcode or wanted.seen != wanted.inputs():
        wanted.stop()
        wanted.start(early=False)
    for job in jobs:
        if (wanted.stage, wanted.study) == ("prepare", job.study):  # Until it ends, cores idle.
            job.preload()
    with wanted.log.open(errors="replace", newline="") as log:
        while wanted.process.is_alive():
            if select.select([client], [], [], 0)[0]:
                raise ConnectionError  # The stage was interrupted.
            _look_ahead(wanted, jobs)
            wanted.process.join(0.2)
            print(end=log.read(), file=sys.stderr, flush=True)
    if wanted.ahead.exists():
        shutil.copytree(wanted.ahead, "results", copy_function=shutil.move, dirs_exist_ok=True)
    wanted.due, wanted.seen = False, {}
    return wanted.process.exitcode


def _look_ahead(wanted: StageRun, jobs: list[StageRun]) -> None:
    running = sum(job.process.is_alive() for job in jobs)
    spare = min(len(os.sched_getaffinity(0)), MOST_AT_ONCE) - running
    if spare > 0 and psutil.virtual_memory().percent < 50 and (job := _next(wanted, jobs)):
        job.start(early=True)


def _next(wanted: StageRun, jobs: list[StageRun]) -> StageRun | None:
    """The first stage that seems out of date while the stages that it reads from do not."""
    unsettled = {wanted.output}
    for job in (job for job in jobs if job.due and job is not wanted):
        results = [dep for dep in job.deps if dep.is_relative_to(job.output.parent)]
        blocked = any(Path(*dep.parts[:3]) in unsettled or not dep.exists() for dep in results)
        made = job.output.stat().st_mtime if job.output.exists() else 0
        if blocked or not made or any(dep.stat().st_mtime > made for dep in results):
            if not (blocked or job.waits or job.process.pid):
                return job
            unsettled.add(job.output)
    return None
