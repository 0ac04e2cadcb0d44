"""The stages, and the settings that each one sees."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # Each stage's command imports this module, and pydantic would slow it.
    from fabnb.config.params import Params

RESULTS_VARIABLE = "FABNB_RESULTS"  # Where a stage writes. Without it, that is under scratch/.
STAGES = {  # Each with its sections of a study's settings.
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
NETWORK_STAGES = TRAINING_STAGES | {"evaluate", "explain", "service"}  # May use Keras.
UNLABELLED = {"evaluate": "normal", "explain": "held"}  # Their notebooks where there is no target.


def settings_file(root: Path, name: str) -> Path:
    return root / "results" / "settings" / f"{name}.json"


def read_record(root: Path, study: str, stage: str) -> dict[str, Any]:
    """What `configure` noted for the stage."""
    return json.loads(settings_file(root, f"{study}/{stage}").read_bytes())


def log_file(root: Path, study: str) -> Path:
    return root / "logs" / f"{study}.sqlite"


def applies(root: Path, stage: str, params: Params, study: str) -> bool:
    settings = params.studies[study]
    domains = settings.domains
    if stage == "service":  # One simulated study shows the chapter without a log.
        scenario = settings.simulator and settings.simulator.scenario
        return log_file(root, study).is_file() or scenario == "prober_room"
    if not settings.data.targets and stage != "simulate":
        return stage in ("prepare", *UNLABELLED)
    return {
        "simulate": settings.simulator is not None,
        "maps": settings.data.has_sites,
        "hn_transformer": settings.hn_transformer.enabled,
        "pretrain": settings.conformer.enabled and not domains.source_model,
        "transfer": settings.conformer.enabled and bool(domains.sources or domains.source_model),
    }.get(stage, True)


def stage_settings(stage: str, params: Params, study: str) -> dict[str, Any]:
    """The part of `params.yaml` that a stage sees, with defaults filled in."""
    settings = params.studies[study].model_dump(mode="json", include=STAGES[stage])
    settings["seed"] = params.seed
    if stage in NETWORK_STAGES:
        settings["backend"] = params.backend
    return settings
