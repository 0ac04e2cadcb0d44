"""Run one stage's notebook for one study, through papermill."""

import gc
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

from fabnb._project.pipeline.stages import RESULTS_VARIABLE, read_record
from fabnb.errors import InputError
from fabnb.networks import dedicate_process

# A forked kernel has what this process has imported. Only on Linux is that safe.
PROCESSES: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


def partial_notebook(root: Path, stage: str, study: str) -> Path:
    """DVC clears a stage's results before a rerun, so a failed notebook has to live elsewhere."""
    return root / "scratch" / "failed" / f"{study}-{stage}.ipynb"


def run_notebook(root: Path, stage: str, study: str, results: Path) -> None:
    """The stage reads from the project's results, and writes to `results`. A failure exits."""
    record, started = read_record(root, study, stage), time.perf_counter()
    output = results / study / stage
    output.mkdir(parents=True, exist_ok=True)
    partial = partial_notebook(root, stage, study)
    partial.parent.mkdir(parents=True, exist_ok=True)
    os.environ[RESULTS_VARIABLE] = str(results)
    parameters = {"study_name": study, "settings": record["settings"]}
    try:
        execute(root / "notebooks" / f"{record['notebook']}.ipynb", partial, parameters, root)
    except InputError as error:
        sys.exit(f"Error: {error}")
    _strip_run_details(partial)
    shutil.move(partial, output / "notebook.ipynb")

    device = output / "device.txt"
    timing = {
        "seconds": round(time.perf_counter() - started, 1),
        "device": device.read_text() if device.exists() else "CPU",
    }
    (output / "run.json").write_text(json.dumps(timing))


def execute(source: Path, partial: Path, parameters: dict[str, Any], root: Path) -> None:
    dedicate_process()
    try:
        with _kernel(root) as manager:
            papermill.execute_notebook(
                source,
                partial,
                parameters=parameters,
                kernel_name="python3",
                km=manager,
                progress_bar=sys.stderr.isatty() and {"desc": source.stem, "leave": False},
                request_save_on_cell_execute=False,
            )
    except DeadKernelError:
        raise InputError(f"The kernel of {source.name} died. Did memory run out?") from None
    except papermill.PapermillExecutionError as error:
        cause = error.evalue if error.ename == "InputError" else f"{error.ename}: {error.evalue}"
        cause = re.sub(r"\x1b\[[0-9;]*m", "", cause)  # Colour codes.
        first_line = error.source.strip().splitlines()[0]
        raise InputError(
            f"{cause}\n"
            f"  notebook: {source.relative_to(root)}, for study {parameters['study_name']}\n"
            f"  cell:     In [{error.exec_count}], which starts `{first_line}`\n"
            f"  partial:  {partial.relative_to(root)}"
        ) from None


@contextmanager
def _kernel(root: Path) -> Iterator[AsyncKernelManager]:
    """A kernel in a child process, whatever kernels the user has registered."""

    async def poll() -> int | None:
        return process.exitcode

    public, secret = zmq.curve_keypair()
    manager: Any = AsyncKernelManager(curve_publickey=public, curve_secretkey=secret)
    if sys.platform == "linux":  # Kernels that start side by side could pick the same free port.
        manager.transport, manager.ip = "ipc", f"@fabnb-{token_hex(8)}"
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
    gc.set_threshold(100_000)  # A spawned kernel inherits no setting.
    runner: Any = multiprocessing.parent_process()
    IPKernelApp.launch_instance(
        ["-f", connection_file, "--HistoryManager.enabled=False"],
        capture_fd_output=False,  # Leaves the real stderr on the terminal, for progress bars.
        parent_handle=runner.sentinel if sys.platform == "win32" else runner.pid,  # To end with it.
    )


def _strip_run_details(path: Path) -> None:
    """Remove clock times and random ids, so that equal runs give equal bytes."""
    notebook = json.loads(path.read_bytes())
    notebook["metadata"].pop("papermill", None)
    for number, cell in enumerate(notebook["cells"]):
        cell["id"] = f"cell-{number}"
        cell["metadata"] = {"tags": cell["metadata"].get("tags", [])}
    path.write_text(json.dumps(notebook, indent=1, sort_keys=True), encoding="utf-8", newline="\n")
