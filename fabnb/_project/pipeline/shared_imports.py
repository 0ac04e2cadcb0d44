"""On Linux, the stages of one `dvc repro` share their imports, which take seconds each.

The first stage starts a helper, which imports the libraries and then forks for each stage that it
is asked to run. A stage with another environment gets a helper of its own. A helper imports none of
the analysis, starts nothing by itself, and ends when DVC does.
"""

import hashlib
import importlib
import json
import multiprocessing
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from fabnb._project.pipeline.code import hash_package_ahead
from fabnb._project.pipeline.stages import TRAINING_STAGES, StageRecord, record_file
from fabnb._project.process import prepare_process
from fabnb.errors import InputError

LIBRARIES = ("pandas", "seaborn", "sklearn.ensemble", "lightgbm", "ipykernel.debugger")
STANDARD_STREAMS = [0, 1, 2]
POLL_SECONDS = 0.1
SUCCESS = b"0"
FAILURE = b"1"


def connect(dvc: psutil.Process) -> socket.socket | None:
    """A connection to the helper, which is started if need be. None where there can be none."""
    if sys.platform != "linux":
        return None
    folder = Path("scratch", f"run-{_helper_name(dvc)}")
    try:
        if not folder.exists():
            _start_helper(folder, dvc)
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(folder / "socket"))
    except OSError:  # Some disks cannot hold a socket.
        return None
    return connection


def run_through(helper: socket.socket, stage: str, study: str) -> bool:
    """Have the stage run with this process's streams, and say whether it succeeded."""
    request = json.dumps([stage, study, os.environ["DVC_STAGE"]]).encode()
    outcome = b""
    with helper, suppress(ConnectionError):
        socket.send_fds(helper, [request], STANDARD_STREAMS)
        outcome = helper.recv(1)
    if not outcome:
        raise InputError("The stage was stopped before it ended.")
    return outcome == SUCCESS


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _helper_name(dvc: psutil.Process) -> str:
    """Libraries read their settings as they are imported, so all of these must be the same."""
    environment = sorted(item for item in os.environ.items() if item[0] != "DVC_STAGE")
    cores = sorted(os.sched_getaffinity(0))
    facts = [dvc.pid, dvc.create_time(), sys.executable, environment, cores, os.nice(0)]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def _start_helper(folder: Path, dvc: psutil.Process) -> None:
    folder.mkdir(0o700, parents=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "socket"))
        listener.listen()
        subprocess.Popen(
            [sys.executable, "-m", __name__, str(folder), str(dvc.pid)],
            stdin=listener.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )


def _serve(listener: socket.socket, dvc: psutil.Process) -> None:
    prepare_process()
    # A kernel sets this as it starts, which in a fork is after matplotlib has read it.
    os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    _import(*LIBRARIES, "fabnb._project.pipeline.runner")
    hash_package_ahead()
    while is_alive(dvc):
        if select.select([listener], [], [], POLL_SECONDS)[0]:
            with listener.accept()[0] as client, suppress(ConnectionError):
                client.sendall(_answer(client, dvc))


def _answer(client: socket.socket, dvc: psutil.Process) -> bytes:
    request, streams, _, _ = socket.recv_fds(client, 4096, len(STANDARD_STREAMS))
    stage, study, os.environ["DVC_STAGE"] = json.loads(request)
    if stage in TRAINING_STAGES:
        record = StageRecord.read(record_file(Path.cwd(), study, stage))
        os.environ["KERAS_BACKEND"] = record.settings["backend"]
        _import("keras")
    fork = multiprocessing.get_context("fork").Process(target=_run, args=(stage, study, streams))
    fork.start()
    for stream in streams:
        os.close(stream)
    # The client says no more, so it can be read only once it has gone.
    while fork.is_alive() and is_alive(dvc) and not select.select([client], [], [], 0)[0]:
        fork.join(POLL_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(fork.pid or 0, signal.SIGKILL)  # With its kernel, and whatever that started.
    fork.join()
    return SUCCESS if fork.exitcode == 0 else FAILURE


def _run(stage: str, study: str, streams: list[int]) -> None:
    from fabnb._project.pipeline.runner import run_notebook  # It brings in Jupyter.

    os.setpgid(0, 0)
    for stream, standard in zip(streams, STANDARD_STREAMS, strict=True):
        os.dup2(stream, standard)
    try:
        run_notebook(Path.cwd(), stage, study)
    except InputError as error:
        sys.exit(f"Error: {error}")


def _import(*modules: str) -> None:
    for module in modules:
        with suppress(Exception):  # The stage that needs it will say what is wrong.
            importlib.import_module(module)


if __name__ == "__main__":
    try:
        _serve(socket.socket(fileno=os.dup(0)), psutil.Process(int(sys.argv[2])))
    finally:
        shutil.rmtree(sys.argv[1], ignore_errors=True)
