"""Fit the champion again on every unit, for the saved model, and check that nothing broke."""

import importlib
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from fabnb.models.blend import Blend
from fabnb.study.study import Study

CHECKED_UNITS = 500  # The newest test units with a result.
MOST_RMSE_RATIO = 1.25


def start_refit(champion: Blend, study: Study) -> Future[Blend]:
    """Fit the champion in another thread. Linear algebra keeps to one core from here on."""
    if champion.has_network:
        # Other libraries look into `keras` if it is there, and trip over a half-imported one.
        importlib.import_module("keras")
    threadpool_limits(1, "blas")  # Otherwise the two threads would fight over the cores.
    pool = ThreadPoolExecutor(max_workers=1)
    refitting = pool.submit(champion.fit, study)
    pool.shutdown(wait=False)
    return refitting


def is_no_worse(refit: Blend, tested: Blend, study: Study, domains: list[str]) -> bool:
    """The refit has seen the test units, so only a broken one can miss them by more."""
    in_test = (study.units["split"] == "test") & study.units["domain"].isin(domains)
    newest = study.take(np.flatnonzero(in_test & study.has_result)[-CHECKED_UNITS:])

    refit_answers = refit.predict(newest, study)
    if not np.isfinite(refit_answers).all():
        return False
    refit_errors = ((newest.targets - refit_answers) ** 2).mean().fillna(0)
    tested_errors = ((newest.targets - tested.predict(newest, study)) ** 2).mean().fillna(0)
    return bool((refit_errors <= MOST_RMSE_RATIO**2 * tested_errors).all())
