"""What each stage may read. A test holds `dvc.yaml` to this table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fabnb.config.params import Params


@dataclass(frozen=True)
class Needs:
    sections: tuple[str, ...]  # Of the study's settings.
    stages: tuple[str, ...] = ()
    networks: bool = False  # Whether it may import Keras, and so depends on `backend`.


PIPELINE_FLAG = "FABNB_PIPELINE"  # Only a kernel that has it may write under results/.
MODEL_STAGES = ("baselines", "hn_transformer", "pretrain", "transfer")
STAGES = {
    "simulate": Needs(("simulator",)),
    "prepare": Needs(("about", "data", "split", "domains"), ("simulate",)),
    "select": Needs(("selection", "feedback"), ("prepare",)),
    "baselines": Needs(("feedback", "domains"), ("prepare",)),
    "hn_transformer": Needs(
        ("selection", "feedback", "domains", "hn_transformer"),
        ("simulate", "prepare", "select"),
        networks=True,
    ),
    "pretrain": Needs(("feedback", "conformer", "domains"), ("prepare",), networks=True),
    "transfer": Needs(
        ("feedback", "conformer", "domains", "transfer"), ("prepare", "pretrain"), networks=True
    ),
    "evaluate": Needs(
        ("feedback", "evaluation", "plan", "advice"),
        ("simulate", "prepare", *MODEL_STAGES),
        networks=True,
    ),
    "explain": Needs(
        ("simulator", "feedback", "advice"),
        ("prepare", "hn_transformer", "pretrain", "evaluate"),
        networks=True,
    ),
    "monitor": Needs(("feedback",), ("prepare", "evaluate")),
}


def settings_file(root: Path, name: str) -> Path:
    return root / "results" / "settings" / f"{name}.json"


def applies(stage: str, params: Params, study: str) -> bool:
    settings = params.studies[study]
    domains = settings.domains
    return {
        "simulate": settings.simulator is not None,
        "hn_transformer": settings.hn_transformer.enabled,
        "pretrain": settings.conformer.enabled and not domains.source_model,
        "transfer": settings.conformer.enabled and bool(domains.sources or domains.source_model),
    }.get(stage, True)


def stage_settings(stage: str, params: Params, study: str) -> dict[str, Any]:
    """The part of `params.yaml` that a stage sees, with defaults filled in."""
    needs = STAGES[stage]
    settings = params.studies[study].model_dump(mode="json", include=set(needs.sections))
    settings["seed"] = params.seed
    if needs.networks:
        settings["backend"] = params.backend
    return settings
