"""How a study's files were read and screened, so that scoring can treat new files alike."""

import numpy as np

from fabnb.config.options import Data
from fabnb.policy.doubts import Doubt, DoubtKind
from fabnb.spelling import key
from fabnb.study.earlier import Earlier
from fabnb.study.layout import Layout
from fabnb.study.plausible import Ranges
from fabnb.study.stored import Stored
from fabnb.study.study import Study

CHANCE_COLUMN = "chance_measured"  # `fabnb score` writes it, so an export may have it.


class Intake(Stored):
    """What screening decided about a study. A saved model keeps it, to treat new files alike.

    A column that was left out as a giveaway may be a real sensor after all. So what it held for
    the passing units is kept, and a new unit that differs is doubted.

    Attributes
    ----------
    left_out : list of str
        The columns that were read, but that no model sees.
    giveaways : list of str
        Those of them that seem to give the answer away.
    ranges : dict
        For each measurement, the lowest and highest believable result in each domain.

    Examples
    --------
    A bin code that is given after the test is left out:

    >>> binned = wafers.assign(Bin=np.where(wafers["Result"] == "Fail", 7, 1))
    >>> fabnb.analyse(binned, time="Time", targets={"Result": {"fail": "Fail"}}).intake.giveaways
    ['Bin']
    """

    data: Data
    layout: Layout  # Of the files, so with the columns that no model sees.
    left_out: list[str] = []
    passing_numbers: dict[int, tuple[float, float]] = {}  # By column of `Study.table`.
    passing_words: dict[str, list[str]] = {}
    ranges: dict[str, Ranges] = {}
    earlier: Earlier | None = None  # Where the units that ran before help to predict.

    @property
    def giveaways(self) -> list[str]:
        return [name for name in self.left_out if key(name) != CHANCE_COLUMN]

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
