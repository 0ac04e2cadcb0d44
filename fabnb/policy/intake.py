"""How a study's files were read and screened, so that scoring can treat new files alike."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from fabnb.config.options import Data
from fabnb.policy.doubts import Doubt, DoubtKind
from fabnb.spelling import key
from fabnb.study.earlier import Earlier
from fabnb.study.layout import Layout
from fabnb.study.plausible import Ranges
from fabnb.study.stored import Stored
from fabnb.study.study import Study


class Intake(Stored):
    """What `screen` decided.

    A column that was left out as a giveaway may be a real sensor after all. So what it held for
    the passing units is kept, and a new unit that differs is doubted.
    """

    data: Data
    layout: Layout  # Of the files, so with the columns that no model sees.
    left_out: list[str] = []
    passing_numbers: dict[int, tuple[float, float]] = {}  # By column of `Study.table`.
    passing_words: dict[str, list[str]] = {}
    ranges: dict[str, Ranges] = {}  # Believable results, by target.
    earlier: Earlier | None = None  # Where the units that ran before help to predict.

    def find_doubts(self, study: Study) -> list[Doubt | None]:
        """For each unit, the last left-out column that is unlike every passing unit's, if any."""
        doubts = np.full(len(study), None, object)
        for column, (low, high) in self.passing_numbers.items():
            values = study.table[:, column]
            sensor = study.columns["sensor"][column]
            doubts[(values < low) | (values > high)] = Doubt(DoubtKind.UNLIKE_PASSING_UNITS, sensor)
        for name, words in self.passing_words.items():
            familiar = study.context[name].map(key).isin(["", *words])
            doubts[~familiar] = Doubt(DoubtKind.UNLIKE_PASSING_UNITS, name)
        return doubts.tolist()

    def warnings(self, study: Study) -> np.ndarray:  # SHIM
        from fabnb.serving.wording import describe_doubt

        return np.array([describe_doubt(d) if d else "" for d in self.find_doubts(study)], object)

    def save(self, folder: Path) -> None:  # SHIM
        (folder / "intake.json").write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:  # SHIM
        return cls.model_validate_json((folder / "intake.json").read_bytes())


LogPath = Path | str | None  # SHIM


def screen(*arguments: Any) -> Any:  # SHIM
    from fabnb.evaluation import screening

    return screening.screen(*arguments)


def set_aside(*arguments: Any) -> str:  # SHIM
    from fabnb.serving.wording import describe_set_aside

    return describe_set_aside(*arguments)
