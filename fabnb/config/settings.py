"""The schema of `params.yaml`. The parameter reference is generated from it."""

from datetime import date
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, StringConstraints, field_validator, model_validator

from fabnb.config.options import Data
from fabnb.config.section import Names, Section, option

Rival = Literal[
    "dcn", "dnn", "stacked_autoencoder", "xlnet", "autoencoder", "transformer", "sparse_transformer"
]
Arm = Literal["transfer", "prior", "unchanged", "head_only", "full", "anchored", "pooled", "trees"]
NEAREST = "nearest"  # In place of a source's name, it asks for one to be chosen.
# A name becomes part of a folder, a DVC stage and its command.
StudyName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,59}$")]


class About(Section):
    """How the book names a study, and the units of its columns."""

    title: str = option("", "The study's heading in the book. Defaults to its name.")
    note: str = option("", "Where the data comes from, shown with the data.")
    units: dict[str, str] = option({}, "Units of targets and sensors, such as `{Thickness: nm}`.")


class Simulator(Section):
    """The simulator that writes a study's exports."""

    scenario: Literal["prober_room", "prober_hot", "cross_factory", "cross_recipe"] = option(
        ..., "Which simulated exports to write."
    )
    scale: float = option(1.0, "Multiplies the number of units.", gt=0, le=100)


class Split(Section):
    """Which units train, validate and test."""

    test_share: float = option(0.3, "Newest share of measured units kept for testing.", gt=0, lt=1)
    test_start: float | str | None = option(None, "A date or time that overrides `test_share`.")
    validation_share: float = option(0.25, "Share of the rest that validates.", gt=0, le=0.5)
    folds: int | None = option(
        None, "Validation folds. Unset: 1, or more when labels or lots are few.", ge=1, le=10
    )
    leave_one_lot_out: bool = option(
        False, "Predict each lot from all others, later ones too. It ignores time, and so flatters."
    )

    @field_validator("test_start", mode="before")
    @classmethod
    def _dates_need_no_quotes(cls, written: Any) -> Any:
        return written.isoformat() if isinstance(written, date) else written


class Feedback(Section):
    """What models are told of earlier units and their measurements."""

    every: int = option(1, "Use every Nth measurement as history.", ge=1)
    earlier_units: bool = option(
        True, "Give models the units that ran before, if validation shows that they help."
    )


class Selection(Section):
    """Which columns the networks read."""

    importance: float = option(0.01, "Least forest importance; scaled on wide data.", ge=0, lt=1)
    correlation: float = option(0.8, "Drop a feature this correlated with a kept one.", gt=0, le=1)
    method: Literal["pearson", "spearman"] = option("pearson", "The correlation to use.")
    target_correlation: float = option(0.0, "Least correlation with the target.", ge=0, lt=1)
    most: int = option(16, "The most features kept.", ge=1, le=256)


class Tuned(Section):
    """A section with a `learning_rate`, which the profile sets if it is null."""

    @model_validator(mode="before")
    @classmethod
    def _null_rate_is_the_default(cls, written: Any) -> Any:
        """`dvc exp run -S` needs the key to be in the file, even while the profile sets it."""
        if not isinstance(written, dict) or written.get("learning_rate") is not None:
            return written
        return {key: value for key, value in written.items() if key != "learning_rate"}


class Training(Tuned):
    """The keys that both networks have."""

    enabled: bool = option(True, "Whether to train this network.")
    width: int = option(16, "Size of a token.", ge=2, le=1024)
    heads: int = option(4, "Attention heads; must divide `width`.", ge=1)
    dropout: float = option(0.1, "Dropout rate.", ge=0, lt=1)
    l2: float = option(0.0, "L2 penalty on kernels.", ge=0)
    learning_rate: float = option(3e-3, "Adam's peak rate; null takes the profile's.", gt=0, le=1)
    batch_size: int = option(64, "Units per step.", ge=2)
    epochs: int = option(30, "The most epochs.", ge=1)
    patience: int = option(8, "Epochs without improvement before stopping.", ge=1)
    most_seen: int | None = option(
        400_000,
        "The most units seen over all epochs. A large study gets fewer epochs and larger batches; "
        "null keeps both as written.",
        ge=1,
    )
    seeds: int = option(1, "Networks trained from different seeds, and averaged.", ge=1, le=32)
    kalman_head: bool = option(True, "Add a Kalman filter over the last layer and the columns.")

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"`heads` ({self.heads}) must divide `width` ({self.width})")
        return self


class HnTransformer(Training):
    """The HN Sparse Transformer, and the experiments of its paper."""

    blocks: int = option(1, "Encoder blocks, and as many decoder blocks.", ge=1, le=24)
    bins: int = option(1, "Pieces of each feature's piecewise-linear embedding.", ge=1, le=64)
    top_k: int = option(4, "Tokens that each token may attend to.", ge=1)
    pattern: Literal["top_k", "strided"] = option(
        "top_k", "Whom a token attends to: its best matches, or its neighbours in step order."
    )
    normalization: Literal["hybrid", "layer", "batch", "learned"] = option(
        "hybrid", "What normalises each attention output."
    )
    rivals: list[Rival] = option([], "Other networks to compare with.")
    cross_validation: int = option(0, "Folds of the paper's cross-validation; 0 is off.", ge=0)
    ablation_seeds: int = option(0, "Seeds per ablation arm; 0 is off.", ge=0)

    @field_validator("cross_validation")
    @classmethod
    def _folds_are_not_one(cls, folds: int) -> int:
        if folds == 1:
            raise ValueError("cross-validation needs at least 2 folds, or 0 for none")
        return folds


class Conformer(Training):
    """The ConFormer."""

    width: int = option(32, "Size of a token.", ge=2, le=1024)
    l2: float = option(1e-4, "L2 penalty on kernels.", ge=0)
    blocks: int = option(3, "Convolution blocks.", ge=1, le=24)
    most_features: int | None = option(16, "Columns kept by selection; null keeps all.", ge=1)
    warmup: float = option(0.1, "Share of all steps spent warming up.", gt=0, lt=1)


class Domains(Section):
    """The target domains, and the source that each one starts from."""

    new: Names = option([], "Target domains whose source is the most similar other domain.")
    sources: dict[str, str] = option({}, "Each target domain, with its source domain.")
    source_model: str | None = option(None, "A saved source model to start from, for all domains.")

    @model_validator(mode="after")
    def _new_domains_are_targets(self) -> Self:
        self.sources = dict.fromkeys(self.new, NEAREST) | self.sources
        return self


class Transfer(Tuned):
    """How a source's model is carried to a target domain."""

    arms: list[Arm] = option(["transfer", "prior"], "Ways to use the source.", min_length=1)
    frozen_blocks: int = option(3, "Blocks that the `transfer` arm freezes.", ge=0)
    learning_rate: float = option(
        1e-3, "Fine-tuning's peak rate; null takes the profile's.", gt=0, le=1
    )
    epochs: int = option(30, "The most fine-tuning epochs.", ge=1)
    label_counts: list[Annotated[int, Field(ge=5)]] | None = option(
        None,
        "Numbers of measured target units for the label curve of every arm; each at least 5. "
        "Unset: 16, 32, 64 and so on, for the leading arm. An empty list draws no curve.",
    )
    draws: int = option(3, "Random draws per point of the label curve.", ge=2)


class Evaluation(Section):
    """The rates at which models are judged."""

    alarm_budget: float = option(0.1, "Share of units that may raise an alarm.", gt=0, lt=1)
    coverage: float = option(0.9, "Coverage of prediction intervals.", gt=0.5, lt=1)
    false_alarms: float = option(
        0.01, "In a study with no target: the share of normal units that may be held.", gt=0, le=0.2
    )


class Plan(Section):
    """How units are chosen to be skipped, measured or held."""

    budget: float | None = option(None, "Share of units that can be measured.", gt=0, le=1)
    measure_cost: float | None = option(None, "Cost of one measurement.", gt=0)
    escape_cost: float | None = option(None, "Cost of one failure that is not measured.", gt=0)
    hold_risk: float = option(0.5, "Hold a unit whose risk is at least this.", gt=0, le=1)
    skip_risk: float = option(
        0.25, "Never skip a unit whose risk is at least this, whatever the budget.", gt=0, le=1
    )
    audit_share: float | None = option(
        None,
        "Share of low-risk units measured. Unset: a quarter of the budget, at most 5%; or for a "
        "model that leans on feedback, two fifths, at most 10%.",
        ge=0,
        le=1,
    )
    most_skips: int | None = option(
        None, "The most consecutive skips in one chamber. Unset: the audits decide.", ge=0
    )
    stale_days: float | None = option(
        None, "Days without a result that end a chamber's trust. Unset: from the data.", gt=0
    )
    batch_hours: float = option(
        24.0, "Hours between scorings. The model is chosen and judged for this.", gt=0
    )
    skip_unproven: bool = option(
        False, "Skip units although the replay did not show that the plan beats random sampling."
    )

    @model_validator(mode="after")
    def _budget_or_costs(self) -> Self:
        if (self.measure_cost is None) != (self.escape_cost is None):
            raise ValueError("give both `measure_cost` and `escape_cost`, or neither")
        if self.budget is not None and self.measure_cost is not None:
            raise ValueError("give either `budget` or costs, not both")
        return self


class Advice(Section):
    """The settings that advice may turn."""

    adjustable: dict[str, tuple[float, float]] = option(
        {}, "Settings that can be turned, each with its `[low, high]` limits."
    )
    risk: float | None = option(
        None, "The risk to get under. Unset: the failure rate before the test.", gt=0, lt=1
    )


class Settings(Section):
    """One study. Each stage is handed only the sections that it declares."""

    about: About = option(About(), "How the book names the study.")
    simulator: Simulator | None = option(None, "Makes this a simulated study.")
    data: Data = option(..., "Files and column roles.")
    split: Split = option(Split(), "Train, validation and test.")
    feedback: Feedback = option(Feedback(), "How earlier measurements are used.")
    selection: Selection = option(Selection(), "Feature selection.")
    hn_transformer: HnTransformer = option(HnTransformer(), "The HN Sparse Transformer.")
    conformer: Conformer = option(Conformer(), "The ConFormer.")
    domains: Domains = option(Domains(), "What transfers to what.")
    transfer: Transfer = option(Transfer(), "How it transfers.")
    evaluation: Evaluation = option(Evaluation(), "How models are judged.")
    plan: Plan = option(
        Plan(), "Skip, measure or hold. Without a budget or costs, none is skipped."
    )
    advice: Advice = option(Advice(), "Setting advice.")

    @model_validator(mode="after")
    def _some_arm_can_run(self) -> Self:
        if self.domains.source_model and set(self.transfer.arms) <= {"pooled", "prior"}:
            raise ValueError(
                "the `pooled` and `prior` arms need the source's data, which "
                "`domains.source_model` does not bring; list another under `transfer.arms`"
            )
        return self


class Params(Section):
    """The whole file."""

    seed: int = option(0, "Seeds every random choice.", ge=0, lt=2**31)
    backend: Literal["tensorflow", "jax"] = option("tensorflow", "What Keras runs on.")
    profile: Literal["quick", "paper"] = option("quick", "Laptop-sized, or the papers' settings.")
    epoch_cap: int | None = option(None, "Caps every network's epochs, for a trial run.", ge=1)
    run: Names = option([], "The studies that `dvc repro` builds.")
    studies: dict[StudyName, Settings] = option({}, "The studies, by name.")

    @model_validator(mode="after")
    def _studies_can_be_folders(self) -> Self:
        """Each has one beside `results/settings`, and Windows ignores case."""
        folders = [name.lower() for name in ("settings", *self.studies)]
        if len(set(folders)) < len(folders):
            raise ValueError("study names must differ in more than case, and not be `settings`")
        return self

    @model_validator(mode="after")
    def _run_names_studies(self) -> Self:
        if len(set(self.run)) < len(self.run):
            raise ValueError("`run` names a study twice")
        for name in self.run:
            if name not in self.studies:
                raise ValueError(f"`run` names {name!r}, which is not under `studies`")
        return self


# What `profile: paper` puts under a study's own values.
PAPER: dict[str, dict[str, Any]] = {
    "feedback": {"earlier_units": False},
    "hn_transformer": {
        "kalman_head": False,
        "most_seen": None,
        "width": 32,
        "blocks": 6,
        "learning_rate": 1e-3,
        "batch_size": 64,
        "epochs": 50,
        "patience": 10,
        "rivals": list(get_args(Rival)),
        "cross_validation": 5,
        "ablation_seeds": 5,
    },
    "conformer": {
        "kalman_head": False,
        "most_seen": None,
        "width": 64,
        "dropout": 0.5,
        "most_features": None,
        "learning_rate": 1e-3,
        "batch_size": 1024,
        "epochs": 2000,
        "patience": 50,
    },
    "transfer": {
        "arms": list(get_args(Arm)),
        "learning_rate": 1e-4,
        "epochs": 200,
        "label_counts": [16, 32, 64, 128, 256],
        "draws": 10,
    },
}
