"""Which sensors are worth testing as causes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fabnb.evaluation.causes.evidence import Evidence
from fabnb.evaluation.causes.weights import sensor_weights
from fabnb.evaluation.places import Place
from fabnb.study.layout import UNIT_STEP

MOST_GROUPS = 16  # Each one that is tried raises the bar for all.
MOVE_TOGETHER = 0.85  # The correlation above which two columns cannot be told apart.
MOST_PLACES = 400
MOST_UNITS = 5000  # Enough for a correlation.


@dataclass(frozen=True)
class SensorGroup:
    """Sensors that move together, with the one that the champion leans on most first."""

    places: tuple[Place, ...]

    @property
    def leader(self) -> Place:
        return self.places[0]


@dataclass(frozen=True)
class IdleTime:
    """How long the chamber stood still before a unit."""

    places: tuple[Place, ...] = ()
    leader: Place = Place("idle time before the unit", UNIT_STEP)


type Suspect = SensorGroup | IdleTime


def nominate(evidence: Evidence, target: str) -> list[Suspect]:
    """Choose the suspects to test, from the training units alone.

    They are the sensors that the champion leans on most. Those that move together form one
    suspect, since shuffling one of them would leave the others to stand in for it. Where the
    champion sees earlier units, the idle time before a unit is a suspect too.

    Parameters
    ----------
    evidence : Evidence
        From `gather`.
    target : str
        One of the evidence's targets.

    Returns
    -------
    list
        Up to 16 groups of sensors, the heaviest first, and then any idle time. Give it to `rank`.

    Examples
    --------
    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> len(fabnb.causes.nominate(evidence, "Thick"))  # Three sensors, and the idle time.
    4
    """
    training = evidence.training
    weights = sensor_weights(evidence, target, training)
    by_place = weights.groupby(["sensor", "step"], sort=False)["share"]
    places = by_place.sum().sort_values(ascending=False, kind="stable").index[:MOST_PLACES]

    # A place's heaviest column speaks for it.
    heaviest = weights.index.get_indexer(by_place.idxmax()[places])
    standardised = evidence.model.reasons.encoding.standard(training)
    readings = pd.DataFrame(standardised[:MOST_UNITS, heaviest])
    # Set points differ between domains, which would make every sensor move with every other.
    readings -= readings.groupby(training.units["domain"]).transform("mean")

    members: dict[int, list[Place]] = {}
    for place, cluster in zip(places, _clusters(readings), strict=True):
        members.setdefault(cluster, []).append(Place(*place))
    groups = [SensorGroup(tuple(group)) for group in members.values()]
    suspects: list[Suspect] = [*groups[:MOST_GROUPS]]
    if training.idle_times:
        suspects.append(IdleTime())
    return suspects


def _clusters(readings: pd.DataFrame) -> list[int]:
    """A number for each column, which columns that move together share."""
    from scipy.cluster.hierarchy import fcluster, linkage

    count = readings.shape[1]
    if count < 2:
        return [1] * count
    with np.errstate(invalid="ignore"):  # A constant column has no correlation.
        correlation = np.nan_to_num(np.corrcoef(readings.T))
    distance = 1 - np.abs(correlation)
    tree = linkage(distance[np.triu_indices(count, 1)].clip(0), "average")
    return fcluster(tree, 1 - MOVE_TOGETHER, "distance").tolist()
