"""Parameter transfer: pretrain a ConFormer on a source domain, and train it further on a target."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fabnb.config.settings import Transfer
from fabnb.errors import InputError
from fabnb.models.network import ConFormerModel, train_together
from fabnb.networks.jobs import Progress
from fabnb.networks.spec import Weights
from fabnb.study.study import Study

# The arms that start from a source ConFormer's weights.
INHERITING = ("transfer", "unchanged", "head_only", "full", "anchored")
ANCHOR = 0.01  # The `anchored` arm's pull toward the source's weights.
# A source's weights fix its sizes. These options of the target's study apply all the same.
TARGETS_OWN_OPTIONS = {"seeds", "kalman_head", "most_seen"}


def in_domains(study: Study, *domains: str) -> Study:
    return study.take(study.units["domain"].isin(domains))


def pretrain(
    recipe: ConFormerModel, studies: list[Study], sources: Sequence[str], progress: Progress = None
) -> list[dict[str, ConFormerModel]]:
    """Fit a ConFormer on each source domain of each study. They train together.

    Parameters
    ----------
    recipe : ConFormerModel
        The network's options and seed.
    studies : list of Study
        Such as the units of each fold.
    sources : sequence of str
        The source domains.
    progress : callable, optional
        Is told the epochs that are done, and their total.

    Returns
    -------
    list of dict
        For each study, the fitted networks by source domain.

    Examples
    --------
    >>> tools = fabnb.analyse(wafers, targets={"Thick": {}}, domain="Tool", ignore="Result")
    >>> recipe = fabnb.ConFormerModel(options=tools.settings.conformer)
    >>> (networks,) = fabnb.pretrain(recipe, [tools.study], ["A"])
    >>> "Temp" in networks["A"].seen
    True
    """
    parts = [in_domains(study, source) for study in studies for source in sources]
    fitted = iter(recipe.fit_many(parts, progress))
    return [{source: next(fitted) for source in sources} for _ in studies]


def inherit(
    source: ConFormerModel, weights: Weights, inputs: list[str], steps: list[str]
) -> Weights:
    """Copy embedding rows by name. A new sensor or step starts at zero, so it has no effect."""
    return weights | {
        "embedding.kernel": _rows_by_name(weights["embedding.kernel"], source.inputs, inputs),
        "embedding.steps": _rows_by_name(weights["embedding.steps"], source.steps, steps),
    }


def _rows_by_name(matrix: np.ndarray, names: list[str], wanted: list[str]) -> np.ndarray:
    rows = dict(zip(names, matrix, strict=True))
    zeros = np.zeros_like(matrix[0])
    return np.stack([rows.get(name, zeros) for name in wanted])


def frozen_for(arm: str, blocks: int, frozen_blocks: int) -> tuple[str, ...]:
    """How the names of an arm's frozen weights begin. `frozen_blocks` counts from the input."""
    every_block = tuple(f"block_{number}." for number in range(blocks))
    if arm == "transfer":
        return every_block[:frozen_blocks]
    if arm == "head_only":
        return ("embedding.", "attention.", *every_block)
    return ()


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
    kept_options = recipe.options.model_dump(include=TARGETS_OWN_OPTIONS)
    sizes = starts[0].options.model_copy(update=kept_options)
    adapter = arm == "transfer" or starts[0].spec.adapter
    untrained = ConFormerModel(options=sizes, seed=recipe.seed).shaped_for(studies, starts, adapter)
    networks = list(map(_started_from, starts, untrained, strict=True))
    if arm == "unchanged":
        return [network.finished(study) for network, study in zip(networks, studies, strict=True)]

    schedule = recipe.schedule()
    schedule = replace(schedule, learning_rate=options.learning_rate, epochs=options.epochs)
    frozen = frozen_for(arm, sizes.blocks, options.frozen_blocks)
    anchor = ANCHOR if arm == "anchored" else 0.0
    return train_together(networks, studies, schedule, progress, frozen=frozen, anchor=anchor)


def _started_from(source: ConFormerModel, network: ConFormerModel) -> ConFormerModel:
    if source.spec.binary != network.spec.binary:
        targets = [outcome.target for outcome in source.outcomes]
        raise InputError(
            f"The source model predicts {targets}. There must be as many targets here, pass/fail "
            "or measured alike and in that order."
        )
    return network.with_weights(
        [inherit(source, weights, network.inputs, network.steps) for weights in source.ensemble]
    )
