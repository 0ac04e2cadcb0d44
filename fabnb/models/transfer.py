"""One model per target domain, started from a source domain's."""

from collections.abc import Sequence
from itertools import product
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from fabnb.config.settings import Arm, Conformer, Transfer
from fabnb.errors import InputError
from fabnb.models.base import Model
from fabnb.models.network import ConFormerModel, train_together
from fabnb.models.simple import Adaptive, Constant, Linear
from fabnb.models.trees import Trees
from fabnb.networks.jobs import Progress, Schedule
from fabnb.networks.spec import Weights
from fabnb.study.splits import LEAST_TO_FIT
from fabnb.study.study import Study

ANCHOR = 0.01  # The `anchored` arm's pull toward the source weights.
CONTRADICTED = 3  # Other domains that multiply the source's squared error by this are left out.
INHERITING = ("transfer", "unchanged", "head_only", "full", "anchored")  # A ConFormer's weights.
DomainModel = ConFormerModel | Trees | Adaptive | Constant
# The arms that take nothing from the source, other than a ConFormer from scratch.
LOCAL: dict[str, DomainModel] = {
    "trees": Trees(style="boosted"),
    "linear": Adaptive(),
    "mean": Constant(moving=True),
}


def in_domains(study: Study, *domains: str) -> Study:
    return study.take(study.units["domain"].isin(domains))


def pretrain(
    recipe: ConFormerModel, studies: list[Study], sources: Sequence[str], progress: Progress = None
) -> list[dict[str, ConFormerModel]]:
    """For each study, a ConFormer fitted on each source domain."""
    parts = [in_domains(study, source) for study in studies for source in sources]
    fitted = iter(recipe.fit_many(parts, progress))
    return [{source: next(fitted) for source in sources} for _ in studies]


def inherit(
    source: ConFormerModel, weights: Weights, inputs: list[str], steps: list[str]
) -> Weights:
    """Copies embedding rows by name. A new sensor or step starts at zero, so it has no effect."""

    def by_name(weight: str, known: list[str], wanted: list[str]) -> Weights:
        rows = dict(zip(known, weights[weight], strict=True))
        blank = np.zeros_like(weights[weight][0])
        return {weight: np.stack([rows.get(name, blank) for name in wanted])}

    sensors = by_name("embedding.kernel", source.inputs, inputs)
    return weights | sensors | by_name("embedding.steps", source.steps, steps)


def frozen_for(arm: str, blocks: int, frozen_blocks: int) -> tuple[str, ...]:
    """The `Job.frozen` prefixes of an arm. `frozen_blocks` counts from the input side."""
    names = tuple(f"block_{i}." for i in range(blocks))
    arms = {"transfer": names[:frozen_blocks], "head_only": ("embedding.", "attention.", *names)}
    return arms.get(arm, ())


def fine_tune(
    recipe: ConFormerModel,
    starts: list[ConFormerModel],
    studies: list[Study],
    arm: str,
    options: Transfer,
    progress: Progress = None,
) -> list[ConFormerModel]:
    """Each start, trained further on its study. `recipe` gives the seed and the schedule.

    Inputs and targets are rescaled on the target domain, so only shapes are inherited.
    """
    own = recipe.options.model_dump(include={"seeds", "kalman_head", "most_seen"})
    sized = ConFormerModel(options=starts[0].options.model_copy(update=own), seed=recipe.seed)
    adapter = arm == "transfer" or starts[0].spec.adapter
    networks = sized.shaped_for(studies, starts, adapter)
    for start, network in zip(starts, networks, strict=True):
        if start.spec.binary != network.spec.binary:
            raise InputError(
                f"The source model predicts {[o.target for o in start.outcomes]}. There must be as "
                "many targets here, pass/fail or measured alike and in that order."
            )
        network.weights, *network.other_seeds = (
            inherit(start, weights, network.inputs, network.steps) for weights in start.ensemble
        )
    if arm == "unchanged":
        for network, study in zip(networks, studies, strict=True):
            network.finish(study)
        return networks
    frozen = frozen_for(arm, sized.options.blocks, options.frozen_blocks)
    anchor = ANCHOR if arm == "anchored" else 0.0
    pace = options.model_dump(include={"learning_rate", "epochs"})
    schedule = Schedule(**recipe.options_for(Schedule, **pace))
    return train_together(networks, studies, schedule, progress, frozen=frozen, anchor=anchor)


class Transferred(Model):
    kind: Literal["transferred"] = "transferred"
    arm: Arm | Literal["scratch", "linear", "mean"]
    conformer: Conformer
    options: Transfer
    sources: dict[str, str]  # By target domain.
    brought: ConFormerModel | None = None  # A source model from another site.
    members: dict[str, Annotated[DomainModel, Field(discriminator="kind")]] = {}

    def fit(self, study: Study) -> Self:
        return self.fit_many([study])[0]

    def fit_many(
        self,
        studies: list[Study],
        pretrained: Sequence[dict[str, ConFormerModel]] = (),
        progress: Progress = None,
    ) -> list[Self]:
        """`pretrained` gives each study's source models, when pretraining has already run."""
        recipe = ConFormerModel(options=self.conformer, seed=self.seed)
        names = sorted(set(self.sources.values()))
        if self.brought:
            pretrained = [dict.fromkeys(names, self.brought)] * len(studies)
        elif self.arm in INHERITING:
            pretrained = pretrained or pretrain(recipe, studies, names)
        members: list[dict[str, DomainModel]] = [{} for _ in studies]
        regressions: dict[int, Linear] = {}
        waiting, parts, starts = [], [], []
        for turn, (target, source) in product(range(len(studies)), self.sources.items()):
            own, given, quick = in_domains(studies[turn], target), studies[turn], None
            start = pretrained[turn][source] if self.arm in INHERITING else None
            if self.arm == "prior":
                established = set(given.units["domain"]) - set(self.sources) | {source}
                given = _to_learn_from(in_domains(given, *established), source, regressions)
                quick = Adaptive(source=_regression(given, regressions))
            if own.targets.count().min() < LEAST_TO_FIT:
                # With hardly a result, it begins with the source's model and learns as they come.
                model = quick.fit(given) if quick else None if self.brought else start
                members[turn][target] = _open_minded(model or LOCAL["mean"].fit(studies[turn]))
            elif alone := quick or LOCAL.get(self.arm):
                members[turn][target] = alone.fit(own)
            else:
                waiting.append((turn, target))
                parts.append(
                    in_domains(studies[turn], target, source) if self.arm == "pooled" else own
                )
                starts += [start] if start else []
        if starts:
            networks = fine_tune(recipe, starts, parts, self.arm, self.options, progress)
        else:
            networks = recipe.fit_many(parts, progress) if parts else []
        for (turn, target), network in zip(waiting, networks, strict=True):
            members[turn][target] = network
        return [self.model_copy(update={"members": own}) for own in members]

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        """A unit from any other domain gets the first target's model, and is not trusted."""
        domain = study.units["domain"]
        domain = domain.where(domain.isin(self.members), next(iter(self.members)))
        predicted = np.empty((len(study), len(study.layout.targets)))
        for name, rows in domain.groupby(domain).indices.items():
            own = timeline and in_domains(timeline, name)
            predicted[rows] = self.members[name].predict(study.take(rows), own)
        return predicted


def _to_learn_from(established: Study, source: str, fitted: dict[int, Linear]) -> Study:
    """A regression gains from every established domain, unless they contradict the source."""
    measurements = [not target.binary for target in established.layout.targets.values()]
    if not any(measurements):
        return established
    alone = in_domains(established, source)
    pooled, own = (
        ((alone.targets - _regression(side, fitted).predict(alone)) ** 2).mean()
        for side in (established, alone)
    )
    return alone if (pooled > CONTRADICTED * own)[measurements].any() else established


def _regression(source: Study, fitted: dict[int, Linear]) -> Linear:
    """Targets and draws often share a source, whose regression is then fitted once."""
    key = hash((source.values.tobytes(), source.targets.to_numpy().tobytes()))
    if key not in fitted:
        fitted[key] = Linear().fit(source)
    return fitted[key]


def _open_minded(model: DomainModel) -> DomainModel:
    """A copy whose heads know nothing of their level, and take in every result of the target."""
    model = model.model_copy(deep=True)
    if follower := getattr(model, "follower", None):
        follower.until = -np.inf
        for head in follower.heads:
            head.covariance[:, 0, 0] += 1 if head.binary else 100
    return model
