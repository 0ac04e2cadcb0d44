"""Which stages apply to a study, and the part of `params.yaml` that each one sees."""

from pathlib import Path
from typing import Any

from fabnb._project.pipeline.stages import NETWORK_STAGES, NOTEBOOKS_WITHOUT_TARGET, STAGES
from fabnb.config.settings import Params

SERVICE_EXAMPLE = "prober_room"  # The simulated scenario that shows that chapter without a log.


def log_file(root: Path, study: str) -> Path:
    return root / "logs" / f"{study}.sqlite"


def applies(root: Path, stage: str, params: Params, study: str) -> bool:
    settings = params.studies[study]
    simulator = settings.simulator
    domains = settings.domains
    if stage == "simulate":
        return simulator is not None
    if stage == "service":
        is_example = simulator is not None and simulator.scenario == SERVICE_EXAMPLE
        return is_example or log_file(root, study).is_file()
    if not settings.data.targets:
        return stage in ("prepare", *NOTEBOOKS_WITHOUT_TARGET)
    conditions = {
        "maps": settings.data.has_sites,
        "hn_transformer": settings.hn_transformer.enabled,
        "pretrain": settings.conformer.enabled and not domains.source_model,
        "transfer": settings.conformer.enabled and bool(domains.sources or domains.source_model),
    }
    return conditions.get(stage, True)


def stage_settings(stage: str, params: Params, study: str) -> dict[str, Any]:
    """The stage's sections of the study's settings, with defaults filled in."""
    settings = params.studies[study].model_dump(mode="json", include=STAGES[stage])
    settings["seed"] = params.seed
    if stage in NETWORK_STAGES:
        settings["backend"] = params.backend
    return settings
