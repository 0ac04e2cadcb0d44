"""Run one stage's notebook for one study, through papermill."""

import json
import os
import re
import shutil
import sys
import time
from pathlib import Path
from typing import Any

from fabnb._project.pipeline.stages import PIPELINE_FLAG, settings_file
from fabnb.config.params import project_root
from fabnb.errors import InputError
from fabnb.networks import dedicate_process


def run_stage(stage: str, study: str) -> None:
    root = project_root()
    record = json.loads(settings_file(root, f"{study}/{stage}").read_bytes())
    output = root / "results" / study / stage
    output.mkdir(parents=True, exist_ok=True)
    if not record["applies"]:
        (output / "skipped.txt").write_text("This stage does not apply to this study.\n")
        return

    started = time.perf_counter()
    # DVC clears `output` before a rerun, so a failed notebook has to live elsewhere.
    partial = root / "scratch" / "failed" / f"{study}-{stage}.ipynb"
    partial.parent.mkdir(parents=True, exist_ok=True)
    parameters = {"study_name": study, "settings": record["settings"]}
    notebook = record.get("notebook", stage)
    execute(root / "notebooks" / f"{notebook}.ipynb", partial, parameters, root)
    _strip_run_details(partial)
    shutil.move(partial, output / "notebook.ipynb")

    device = output / "device.txt"
    timing = {
        "seconds": round(time.perf_counter() - started, 1),
        "device": device.read_text() if device.exists() else "CPU",
    }
    (output / "run.json").write_text(json.dumps(timing))


def execute(source: Path, partial: Path, parameters: dict[str, Any], root: Path) -> None:
    import papermill  # Skipped stages never pay for these imports.
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager

    class OwnKernel(AsyncKernelManager):
        """This environment's Python, whatever kernels the user has registered."""

        def __init__(self, **options: Any) -> None:
            super().__init__(
                **options,
                kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
                transport_encryption="auto",
            )

    os.environ[PIPELINE_FLAG] = "1"
    dedicate_process()
    try:
        papermill.execute_notebook(
            source,
            partial,
            parameters=parameters,
            kernel_name="python3",
            cwd=root,
            progress_bar=sys.stderr.isatty() and {"desc": source.stem, "leave": False},
            request_save_on_cell_execute=False,
            kernel_manager_class=OwnKernel,
            shutdown_kernel="immediate",
            extra_arguments=[
                # Leaves the kernel's real stderr on the terminal, for progress bars.
                "--IPKernelApp.capture_fd_output=False",
                # Collecting garbage at Python's usual pace takes a fifth of the imports' time.
                "--IPKernelApp.exec_lines=__import__('gc').set_threshold(100_000)",
            ],
        )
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


def _strip_run_details(path: Path) -> None:
    """Remove clock times and random ids, so that equal runs give equal bytes."""
    notebook = json.loads(path.read_bytes())
    notebook["metadata"].pop("papermill", None)
    for number, cell in enumerate(notebook["cells"]):
        cell["id"] = f"cell-{number}"
        cell["metadata"] = {"tags": cell["metadata"].get("tags", [])}
    path.write_text(json.dumps(notebook, indent=1, sort_keys=True), encoding="utf-8", newline="\n")
