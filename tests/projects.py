"""What the tests that run commands in a project share."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def environment(*python_path: Path) -> dict[str, str]:
    """One in which `python`, `dvc` and `fabnb` are those under test, and Git can commit."""
    return os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(map(str, [*python_path, ROOT])),
        "DVC_NO_ANALYTICS": "1",
        **{f"GIT_{who}_NAME": "test" for who in ("AUTHOR", "COMMITTER")},
        **{f"GIT_{who}_EMAIL": "test@example.com" for who in ("AUTHOR", "COMMITTER")},
    }
