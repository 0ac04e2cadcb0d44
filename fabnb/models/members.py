"""The kinds of model that can be saved, and so can join the champion."""

from typing import Annotated

from pydantic import Field

from fabnb.models.adapter import Adapted
from fabnb.models.forest import Forest
from fabnb.models.network import ConFormerModel, HNSparseTransformerModel
from fabnb.models.normal import Normal
from fabnb.models.online.adaptive import Adaptive
from fabnb.models.online.tracker import Tracker
from fabnb.models.simple import Constant, Linear
from fabnb.models.transfer import Transferred
from fabnb.models.trees import Trees

Member = Annotated[
    Constant
    | Linear
    | Adaptive
    | Forest
    | Trees
    | Tracker
    | Normal
    | HNSparseTransformerModel
    | ConFormerModel
    | Transferred
    | Adapted,
    Field(discriminator="kind"),
]
