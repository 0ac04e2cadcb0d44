"""One model for each target domain, started from a source domain's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from fabnb.config.settings import Arm, Conformer, Transfer
from fabnb.models.base import Model
from fabnb.models.network import ConFormerModel
from fabnb.models.online.adaptive import Adaptive
from fabnb.models.simple import Constant
from fabnb.models.transfer.fine_tuning import INHERITING, fine_tune, in_domains, pretrain
from fabnb.models.transfer.prior import SourceRegressions
from fabnb.models.trees import Trees
from fabnb.networks.jobs import Progress
from fabnb.study.folds import LEAST_TO_FIT
from fabnb.study.study import Study

type DomainModel = ConFormerModel | Trees | Adaptive | Constant

# The arms that need no network and take nothing from the source.
LOCAL: dict[str, DomainModel] = {
    "trees": Trees(style="boosted"),
    "linear": Adaptive(),
    "mean": Constant(moving=True),
}
# Added to a head's variance of its level, when the level of the new domain is unknown.
UNKNOWN_LOG_ODDS = 1
UNKNOWN_LEVEL = 100


@dataclass(frozen=True)
class _ToTrain:
    """A network that waits to be trained together with the others."""

    units: Study
    start: ConFormerModel | None


class Transferred(Model):
    """A model for each target domain, started from its source's model.

    A domain with hardly a result begins with the source's model as it is, and learns its own level
    from each result that arrives.

    Parameters
    ----------
    arm : str
        How a target is fitted. One of `transfer.arms` in ``params.yaml``; or, from the target's
        units alone, ``"scratch"`` for a ConFormer, ``"linear"`` or ``"mean"``.
    conformer : Conformer
        The `conformer` section of the settings.
    options : Transfer
        The `transfer` section of the settings.
    sources : dict of str to str
        The source of each target domain.
    brought : ConFormerModel, optional
        A source model from another site, which then serves every target.
    seed : int, default 0
        The seed of training.

    Attributes
    ----------
    members : dict
        The fitted model of each target domain.
    uses_source : bool
        Whether the arm takes anything from the source.
    needs_pretraining : bool
        Whether it starts from the weights of a source's ConFormer.

    Methods
    -------
    fit(study)
    fit_many(studies, pretrained=(), progress=None)
    predict(study, timeline=None)
    save(path)
    load(path)

    Examples
    --------
    >>> tools = fabnb.analyse(wafers, targets={"Thick": {}}, domain="Tool", ignore="Result")
    >>> settings = tools.settings
    >>> recipe = fabnb.Transferred(
    ...     arm="prior", sources={"B": "A"}, conformer=settings.conformer, options=settings.transfer
    ... )
    >>> list(recipe.fit(tools.study).members)
    ['B']
    """

    kind: Literal["transferred"] = "transferred"
    arm: Arm | Literal["scratch", "linear", "mean"]
    conformer: Conformer
    options: Transfer
    sources: dict[str, str]
    brought: ConFormerModel | None = None
    members: dict[str, Annotated[DomainModel, Field(discriminator="kind")]] = {}

    @property
    def uses_source(self) -> bool:
        return self.arm not in ("scratch", *LOCAL)

    @property
    def needs_pretraining(self) -> bool:
        return self.arm in INHERITING

    @property
    def has_network(self) -> bool:
        return self.arm not in ("prior", *LOCAL)

    def fit(self, study: Study) -> Self:
        return self.fit_many([study])[0]

    def fit_many(
        self,
        studies: list[Study],
        pretrained: Sequence[dict[str, ConFormerModel]] = (),
        progress: Progress = None,
    ) -> list[Self]:
        """Learn from each of several studies. All of their networks train together.

        Parameters
        ----------
        studies : list of Study
            Such as the units of each fold, with the source domains' units among them.
        pretrained : sequence of dict, optional
            What `pretrain` gave for these studies, if it has run already.
        progress : callable, optional
            Is told the epochs that are done, and their total.

        Returns
        -------
        list of Transferred
            A fitted copy for each study.
        """
        source_models = self._source_models(studies, pretrained)
        regressions = SourceRegressions()
        members: list[dict[str, DomainModel]] = [{} for _ in studies]
        waiting: dict[tuple[int, str], _ToTrain] = {}
        for number, study in enumerate(studies):
            for target, source in self.sources.items():
                start = source_models[number].get(source)
                member = self._begin(study, target, start, regressions)
                if isinstance(member, _ToTrain):
                    waiting[number, target] = member
                else:
                    members[number][target] = member
        networks = self._train(list(waiting.values()), progress)
        for (number, target), network in zip(waiting, networks, strict=True):
            members[number][target] = network
        return [self.model_copy(update={"members": by_target}) for by_target in members]

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        # A unit from any other domain gets the first target's model, and is not trusted.
        domains = study.units["domain"]
        domains = domains.where(domains.isin(self.members), next(iter(self.members)))
        predicted = np.empty((len(study), len(study.layout.targets)))
        for domain, rows in domains.groupby(domains).indices.items():
            history = in_domains(timeline, domain) if timeline else timeline
            predicted[rows] = self.members[domain].predict(study.take(rows), history)
        return predicted

    @property
    def _network(self) -> ConFormerModel:
        return ConFormerModel(options=self.conformer, seed=self.seed)

    def _source_models(
        self, studies: list[Study], pretrained: Sequence[dict[str, ConFormerModel]]
    ) -> Sequence[dict[str, ConFormerModel]]:
        """For each study, the networks that this arm starts from, by source."""
        sources = sorted(set(self.sources.values()))
        if not self.needs_pretraining:
            return [{}] * len(studies)
        if self.brought:
            return [dict.fromkeys(sources, self.brought)] * len(studies)
        return pretrained or pretrain(self._network, studies, sources)

    def _begin(
        self,
        study: Study,
        target: str,
        start: ConFormerModel | None,
        regressions: SourceRegressions,
    ) -> DomainModel | _ToTrain:
        """A target's fitted model or, if that is to be a network, what it will train on."""
        source = self.sources[target]
        target_units = in_domains(study, target)
        has_results = target_units.targets.count().min() >= LEAST_TO_FIT
        if self.arm == "prior":
            established = regressions.units_to_learn_from(study, source, set(self.sources))
            adaptive = Adaptive(source=regressions.fitted_on(established))
            if has_results:
                return adaptive.fit(target_units)
            return _with_unknown_level(adaptive.fit(established))
        if not has_results:
            # A model from another site reads that site's columns, so it cannot serve as it is.
            stand_in = None if self.brought else start
            return _with_unknown_level(stand_in or LOCAL["mean"].fit(study))
        if self.arm in LOCAL:
            return LOCAL[self.arm].fit(target_units)
        if self.arm == "pooled":
            return _ToTrain(in_domains(study, target, source), None)
        return _ToTrain(target_units, start)

    def _train(self, waiting: list[_ToTrain], progress: Progress) -> list[ConFormerModel]:
        if not waiting:
            return []
        studies = [network.units for network in waiting]
        starts = [network.start for network in waiting if network.start]
        if not starts:
            return self._network.fit_many(studies, progress)
        return fine_tune(self._network, starts, studies, self.arm, self.options, progress)


def _with_unknown_level(model: DomainModel) -> DomainModel:
    """A copy whose heads know nothing of their level, and take in every result of the target."""
    model = model.model_copy(deep=True)
    follower = model.follower if isinstance(model, ConFormerModel | Adaptive) else None
    if follower:
        follower.until = -np.inf
        for head in follower.heads:
            head.covariance[:, 0, 0] += UNKNOWN_LOG_ODDS if head.binary else UNKNOWN_LEVEL
    return model
