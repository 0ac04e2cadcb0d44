"""The stages, and the record that says what each one rests on. Every stage's command imports this,
so it imports nothing heavy."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

IN_PIPELINE_VARIABLE = "FABNB_IN_PIPELINE"  # Without it, a notebook writes under scratch/.
STAGES = {  # Each with the sections of a study's settings that it sees.
    "simulate": {"simulator"},
    "prepare": {"about", "data", "split", "domains", "feedback"},
    "select": {"selection", "feedback"},
    "baselines": {"feedback", "domains"},
    "hn_transformer": {"selection", "feedback", "domains", "hn_transformer"},
    "pretrain": {"feedback", "conformer", "domains"},
    "transfer": {"feedback", "conformer", "domains", "transfer"},
    "evaluate": {"about", "feedback", "evaluation", "plan", "advice"},
    "maps": {"about", "feedback"},
    "explain": {"about", "simulator", "feedback", "advice"},
    "monitor": {"feedback"},
    "service": {"about", "simulator"},
}
TRAINING_STAGES = {"hn_transformer", "pretrain", "transfer"}
NETWORK_STAGES = TRAINING_STAGES | {"evaluate", "explain", "service"}  # They may use Keras.
NOTEBOOKS_WITHOUT_TARGET = {"evaluate": "normal", "explain": "held"}  # By the stage they run as.


@dataclass(frozen=True)
class StageRecord:
    """What a study's stage rests on, of the things that DVC cannot follow by itself.

    Those are globs, keys that are left at their defaults, and imported code.
    """

    applies: bool
    notebook: str = ""
    code: str = ""  # A hash of the notebook and of the modules that it may use.
    settings: dict[str, Any] = field(default_factory=dict)
    exports: dict[str, str] = field(default_factory=dict)  # The hash of each file, by its path.
    log: Any = None  # What identifies the part of the scoring log that it reads.
    switches: list[dict[str, Any]] = field(default_factory=list)  # Made with `fabnb use`.

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_bytes()))

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1), encoding="utf-8", newline="\n")


def record_file(root: Path, study: str, stage: str) -> Path:
    return records_folder(root) / study / f"{stage}.json"


def records_folder(root: Path) -> Path:
    return root / "results" / "settings"
