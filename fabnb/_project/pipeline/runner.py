"""Run one stage's notebook for one study, through papermill."""

import json
import multiprocessing
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from types import SimpleNamespace
from typing import Any

import papermill
import zmq
from ipykernel.kernelapp import IPKernelApp
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from fabnb._project.pipeline.inputs import inputs_as_recorded
from fabnb._project.pipeline.stages import IN_PIPELINE_VARIABLE, StageRecord, record_file
from fabnb._project.process import prepare_process
from fabnb.errors import InputError

# A forked kernel has what this process has imported. Only on Linux is that safe.
PROCESSES: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


def run_notebook(root: Path, stage: str, study: str) -> None:
    """Leave the executed notebook, and how long it took, among the stage's results."""
    started = time.perf_counter()
    record = StageRecord.read(record_file(root, study, stage))
    output = root / "results" / study / stage
    output.mkdir(parents=True, exist_ok=True)
    # DVC clears a stage's results before a rerun, so a failed notebook has to live elsewhere.
    partial = root / "scratch" / "failed" / f"{study}-{stage}.ipynb"
    partial.parent.mkdir(parents=True, exist_ok=True)

    os.environ[IN_PIPELINE_VARIABLE] = "1"
    parameters = {"study_name": study, "settings": record.settings}
    with inputs_as_recorded(root, record):
        execute(root / "notebooks" / f"{record.notebook}.ipynb", partial, parameters, root)
    _strip_run_details(partial)
    shutil.move(partial, output / "notebook.ipynb")

    device = output / "device.txt"
    timing = {
        "seconds": round(time.perf_counter() - started, 1),
        "device": device.read_text() if device.exists() else "CPU",
    }
    (output / "run.json").write_text(json.dumps(timing))


def execute(source: Path, executed: Path, parameters: dict[str, Any], root: Path) -> None:
    """Run a notebook in a fresh kernel. An error names the cell, and has no traceback."""
    prepare_process()
    progress_bar = {"desc": source.stem, "leave": False} if sys.stderr.isatty() else False
    try:
        with _kernel(root) as manager:
            papermill.execute_notebook(
                source,
                executed,
                parameters=parameters,
                kernel_name="python3",
                km=manager,
                progress_bar=progress_bar,
                request_save_on_cell_execute=False,
            )
    except DeadKernelError:
        raise InputError(f"The kernel of {source.name} died. Did memory run out?") from None
    except papermill.PapermillExecutionError as error:
        cause = error.evalue if error.ename == "InputError" else f"{error.ename}: {error.evalue}"
        first_line = error.source.strip().splitlines()[0]
        raise InputError(
            f"{COLOUR_CODE.sub('', cause)}\n"
            f"  notebook: {source.relative_to(root)}, for study {parameters['study_name']}\n"
            f"  cell:     In [{error.exec_count}], which starts `{first_line}`\n"
            f"  partial:  {executed.relative_to(root)}"
        ) from None


@contextmanager
def _kernel(root: Path) -> Iterator[AsyncKernelManager]:
    """A kernel in a child process, whatever kernels the user has registered."""

    async def poll() -> int | None:
        return process.exitcode

    public_key, secret_key = zmq.curve_keypair()
    manager: Any = AsyncKernelManager(curve_publickey=public_key, curve_secretkey=secret_key)
    if sys.platform == "linux":  # Kernels that start together could pick the same free port.
        manager.transport = "ipc"
        manager.ip = f"@fabnb-{token_hex(8)}"
    manager.provisioner = SimpleNamespace(has_process=True, poll=poll)  # So it starts none itself.
    manager.write_connection_file()
    process = PROCESSES.Process(target=_be_kernel, args=(manager.connection_file, root))
    process.start()
    try:
        yield manager
    finally:
        process.kill()
        process.join()
        manager.cleanup_connection_file()


def _be_kernel(connection_file: str, root: Path) -> None:
    os.chdir(root)
    parent: Any = multiprocessing.parent_process()
    IPKernelApp.launch_instance(
        ["-f", connection_file, "--HistoryManager.enabled=False"],
        capture_fd_output=False,  # Leaves the real stderr on the terminal, for progress bars.
        parent_handle=parent.sentinel if sys.platform == "win32" else parent.pid,  # To end with it.
    )


def _strip_run_details(path: Path) -> None:
    """Remove clock times and random ids, so that equal runs give equal bytes."""
    notebook = json.loads(path.read_bytes())
    notebook["metadata"].pop("papermill", None)
    for number, cell in enumerate(notebook["cells"]):
        cell["id"] = f"cell-{number}"
        cell["metadata"] = {"tags": cell["metadata"].get("tags", [])}
    path.write_text(json.dumps(notebook, indent=1, sort_keys=True), encoding="utf-8", newline="\n")
