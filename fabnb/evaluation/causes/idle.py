"""What happens to the units that run after a pause."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fabnb.evaluation.causes.evidence import Evidence, failures_in_percent, offsets_from_domain

LONG_PAUSE = 0.95  # The quantile of pauses from which one counts as long.


@dataclass(frozen=True)
class IdleEffect:
    """The units after the longest pauses, beside the others.

    Attributes
    ----------
    target : str
        The target.
    pass_fail : bool
        Whether it is pass/fail.
    minutes : float
        The shortest of the long pauses.
    units_back : int
        The pause is the time since the chamber began the unit this many back.
    after, otherwise : float
        The mean after a long pause, and that of the other units: the failures in percent, or a
        measurement less its domain's mean.
    difference : float
        The one less the other, or 0 where no pause is long.
    """

    target: str
    pass_fail: bool
    minutes: float
    units_back: int
    after: float
    otherwise: float
    difference: float


def idle_effect(evidence: Evidence, target: str) -> IdleEffect | None:
    """Compare the test units after the longest 5% of pauses with the others.

    Idle time is no reading that could be set, so it gets this plain comparison in place of a
    curve. It makes no test: use it where a ranking `claims_idle_time`.

    Parameters
    ----------
    evidence : Evidence
        From `gather`.
    target : str
        One of the evidence's targets.

    Returns
    -------
    IdleEffect or None
        For the kind of pause that makes the largest difference. None if the model does not see
        earlier units.

    Examples
    --------
    A pause does nothing to these wafers, whose thickness has a standard deviation over 1.

    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> abs(fabnb.causes.idle_effect(evidence, "Thick").difference) < 1
    True
    """
    units = evidence.test_units_of(target)
    pass_fail = evidence.is_pass_fail(target)
    seen = failures_in_percent(units, target) if pass_fail else offsets_from_domain(units, target)

    effects = []
    for pause, log_minutes in units.idle_times.items():
        minutes = pd.Series(np.expm1(log_minutes))
        is_long = (minutes >= minutes.quantile(LONG_PAUSE)) & (minutes > minutes.median())
        after = float(seen[is_long].mean())
        otherwise = float(seen[~is_long].mean())
        effects.append(
            IdleEffect(
                target=target,
                pass_fail=pass_fail,
                minutes=float(minutes[is_long].min()),
                units_back=pause.lag[0],
                after=after,
                otherwise=otherwise,
                difference=0.0 if pd.isna(after - otherwise) else after - otherwise,
            )
        )
    return max(effects, key=lambda effect: abs(effect.difference), default=None)
