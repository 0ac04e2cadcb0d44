"""Scores of rows of the predictions table, with a paired bootstrap over lots."""

from fabnb.decisions.metrics import (
    clearly,
    gain,
    interval,
    lot_weights,
    main_score,
    scoreboard,
    scores,
    with_intervals,
)
from fabnb.decisions.uncertainty import failed
