"""The `prior` arm's starting point: a linear model of the domains that are established."""

import pandas as pd

from fabnb.models.simple import Linear
from fabnb.models.transfer.fine_tuning import in_domains
from fabnb.study.study import Study

CONTRADICTED = 3  # Other domains that multiply the source's squared error by this are left out.


class SourceRegressions:
    """Targets and draws often share a source, whose regression is then fitted once."""

    def __init__(self) -> None:
        self._fitted: dict[int, Linear] = {}

    def fitted_on(self, units: Study) -> Linear:
        contents = hash((units.values.tobytes(), units.targets.to_numpy().tobytes()))
        if contents not in self._fitted:
            self._fitted[contents] = Linear().fit(units)
        return self._fitted[contents]

    def units_to_learn_from(self, study: Study, source: str, targets: set[str]) -> Study:
        """A regression gains from every established domain, unless they contradict the source."""
        established = in_domains(study, *(set(study.units["domain"]) - targets), source)
        is_measurement = [not target.binary for target in study.layout.targets.values()]
        if not any(is_measurement):
            return established
        source_alone = in_domains(established, source)
        pooled_error = self._squared_error(established, source_alone)
        lone_error = self._squared_error(source_alone, source_alone)
        contradicted = (pooled_error > CONTRADICTED * lone_error)[is_measurement].any()
        return source_alone if contradicted else established

    def _squared_error(self, fitted_on: Study, judged_on: Study) -> pd.Series:
        predicted = self.fitted_on(fitted_on).predict(judged_on)
        return ((judged_on.targets - predicted) ** 2).mean()
