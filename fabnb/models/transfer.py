"""One model per target domain, started from a source domain's ConFormer."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np

from fabnb.config.settings import Arm, Conformer, Transfer
from fabnb.errors import InputError
from fabnb.models.base import Model
from fabnb.models.network import ConFormerModel, train_together
from fabnb.models.trees import Trees
from fabnb.networks.jobs import Progress, Schedule
from fabnb.networks.spec import Weights
from fabnb.study.study import Study

ANCHOR = 0.01  # The `anchored` arm's pull toward the source weights.
LEAST_LABELS = 5


def in_domains(study: Study, *domains: str) -> Study:
    chosen = study.take(study.units["domain"].isin(domains))
    if chosen.targets.notna().any(axis=1).sum() < LEAST_LABELS:
        raise InputError(
            f"Domain {domains[0]!r} has under {LEAST_LABELS} measured units before a validation "
            "fold begins. Set `split.folds: 1`, lower `split.test_share`, or add earlier data."
        )
    return chosen


def pretrain(
    recipe: ConFormerModel, studies: list[Study], sources: Sequence[str], progress: Progress = None
) -> list[dict[str, ConFormerModel]]:
    """For each study, a ConFormer fitted on each source domain."""
    parts = [in_domains(study, source) for study in studies for source in sources]
    fitted = iter(recipe.fit_many(parts, progress))
    return [{source: next(fitted) for source in sources} for _ in studies]


def inherit(source: ConFormerModel, inputs: list[str], steps: list[str]) -> Weights:
    """Copies embedding rows by name. A new sensor or step starts at zero, so it has no effect."""

    def by_name(weight: str, known: list[str], wanted: list[str]) -> Weights:
        rows = dict(zip(known, source.weights[weight], strict=True))
        blank = np.zeros_like(source.weights[weight][0])
        return {weight: np.stack([rows.get(name, blank) for name in wanted])}

    sensors = by_name("embedding.kernel", source.inputs, inputs)
    return source.weights | sensors | by_name("embedding.steps", source.steps, steps)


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
    sized = ConFormerModel(options=starts[0].options, seed=recipe.seed)
    adapter = arm == "transfer" or starts[0].spec.adapter
    networks = sized.shaped_for(studies, starts, adapter)
    for start, network in zip(starts, networks, strict=True):
        if start.spec.binary != network.spec.binary:
            raise InputError(
                f"The source model predicts {[o.target for o in start.outcomes]}. There must be as "
                "many targets here, pass/fail or measured alike and in that order."
            )
        network.weights = inherit(start, network.inputs, network.steps)
    if arm == "unchanged":
        for network, study in zip(networks, studies, strict=True):
            network.set_level(network.job(study).train)
        return networks
    frozen = frozen_for(arm, sized.options.blocks, options.frozen_blocks)
    anchor = ANCHOR if arm == "anchored" else 0.0
    pace = options.model_dump(include={"learning_rate", "epochs"})
    schedule = Schedule(**recipe.options_for(Schedule, **pace))
    return train_together(networks, studies, schedule, progress, frozen=frozen, anchor=anchor)


class Transferred(Model):
    kind: Literal["transferred"] = "transferred"
    arm: Arm | Literal["scratch"]
    conformer: Conformer
    options: Transfer
    sources: dict[str, str]  # By target domain.
    brought: ConFormerModel | None = None  # A source model from another site.
    members: dict[str, ConFormerModel | Trees] = {}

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
        parts = [
            in_domains(study, target, *([source] if self.arm == "pooled" else []))
            for study in studies
            for target, source in self.sources.items()
        ]
        members: Sequence[ConFormerModel | Trees]
        if self.arm == "trees":
            members = Trees(style="boosted", seed=self.seed).fit_many(parts)
        elif self.arm in ("scratch", "pooled"):
            members = recipe.fit_many(parts, progress)
        else:
            sources = list(self.sources.values())
            if self.brought:
                pretrained = [dict.fromkeys(sources, self.brought)] * len(studies)
            pretrained = pretrained or pretrain(recipe, studies, sorted(set(sources)))
            starts = [models[source] for models in pretrained for source in sources]
            members = fine_tune(recipe, starts, parts, self.arm, self.options, progress)
        fitted = iter(members)
        return [
            self.model_copy(update={"members": {target: next(fitted) for target in self.sources}})
            for _ in studies
        ]

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        """A unit from any other domain gets the first target's model, and is not trusted."""
        domain = study.units["domain"]
        domain = domain.where(domain.isin(self.members), next(iter(self.members)))
        predicted = np.empty((len(study), len(study.layout.targets)))
        for name, rows in domain.groupby(domain).indices.items():
            predicted[rows] = self.members[name].predict(study.take(rows))
        return predicted
