"""`fabnb stage`. It imports little, since under DVC on Linux a server does the work."""

import gc
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from fabnb._project.pipeline.stages import read_record


def run_stage(stage: str, study: str) -> None:
    root = Path.cwd()
    if not read_record(root, study, stage)["applies"]:
        (output := root / "results" / study / stage).mkdir(parents=True, exist_ok=True)
        (output / "skipped.txt").write_text("This stage does not apply to this study.\n")
        return
    gc.set_threshold(100_000)  # Collecting at Python's usual pace takes a fifth of imports' time.
    if not _served(stage, study):
        from fabnb._project.pipeline.runner import run_notebook

        run_notebook(root, stage, study, root / "results")
    if stage == "evaluate":
        from fabnb.serving.versions import Versions

        Versions(root, study).offer()


def _served(stage: str, study: str) -> bool:
    """The server leaves alone a stage whose command the user has changed."""
    status = b""
    if sys.platform == "linux" and "DVC_STAGE" in os.environ and (server := _connect()):
        with server, suppress(ConnectionError):
            server.sendall(f"{stage} {study}".encode())
            status = server.recv(8)
    if status not in (b"", b"0"):
        sys.exit(1)  # The stage has said why.
    return bool(status)


def _connect() -> socket.socket | None:
    """The server of this `dvc repro`, which its first stage starts. Some disks cannot hold one."""
    try:
        own, parents = os.environ["DVC_STAGE"], psutil.Process().parents()
        dvc = next(parent for parent in parents if parent.environ().get("DVC_STAGE") != own)
        # One process can run the pipeline twice, with edits between, and then configures twice.
        folder = Path("scratch", f"run-{dvc.pid}-{os.stat('results/settings').st_mtime_ns}")
        if not folder.exists():
            folder.mkdir(0o700, parents=True)
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(str(folder / "socket"))
                listener.listen()
                if not os.fork():
                    from fabnb._project.pipeline.server import serve

                    serve(listener, folder.resolve(), dvc)
        (server := socket.socket(socket.AF_UNIX)).connect(str(folder / "socket"))
        return server
    except OSError, psutil.Error:
        return None
