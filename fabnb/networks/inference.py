"""Outputs and attributions from trained weights, through Keras.

They are computed at full precision, so that a GPU machine predicts what any other does.
"""

from functools import partial

import numpy as np

from fabnb.networks import backend
from fabnb.networks.engine.chunks import in_chunks
from fabnb.networks.engine.program import Program, program_for
from fabnb.networks.engine.records import Packed
from fabnb.networks.spec import Spec, Weights, check_inputs


def predict(spec: Spec, weights: Weights, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Compute a trained network's outputs.

    Parameters
    ----------
    spec : Spec
        The network.
    weights : dict of str to ndarray
        Its weights, as `train` returns them.
    values : ndarray
        `[row, token, feature]`.
    mask : ndarray
        `[row, token]`: one where a token is present, and otherwise zero.

    Returns
    -------
    ndarray
        `[row, target]`: the logit of a fail, or the standardised measurement.

    Examples
    --------
    >>> from fabnb import training
    >>> values = np.random.default_rng(0).normal(size=(200, 2, 1))
    >>> rows = training.Examples(values, np.ones((200, 2)), values[:, 0])
    >>> spec = training.Spec("dnn", tokens=2, features=1, binary=[False], width=4, blocks=1)
    >>> schedule = training.Schedule(learning_rate=0.01, batch_size=32, epochs=10, patience=3)
    >>> (trained,) = training.train(spec, [training.Job(rows, rows, seed=0)], schedule)
    >>> outputs = training.predict(spec, trained.weights, rows.values, rows.mask)
    >>> bool(np.corrcoef(outputs[:, 0], rows.targets[:, 0])[0, 1] > 0.95)
    True
    """
    return outputs_and_hidden(spec, weights, values, mask)[:, : spec.targets]


def outputs_and_hidden(
    spec: Spec, weights: Weights, values: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """The outputs, and then the last hidden layer as further columns."""
    check_inputs(spec, values, mask)
    program = program_for(spec)
    with backend.full_precision():
        forward = partial(program.compiled_forward, _packed(program, weights))
        return in_chunks(forward, values, mask)


def attribution(spec: Spec, weights: Weights, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Gradient times input, as `[row, token, feature, target]`. It is zero for absent tokens."""
    check_inputs(spec, values, mask)
    program = program_for(spec)
    by_target = []
    with backend.full_precision():
        packed = _packed(program, weights)
        for one_hot in np.eye(spec.targets):
            slopes = partial(program.compiled_slopes, backend.tensor(one_hot), packed)
            by_target.append(in_chunks(slopes, values, mask) * values)
    return np.stack(by_target, -1)


def _packed(program: Program, weights: Weights) -> Packed:
    unknown = set(weights).difference(program.parameters.places, program.statistics.places)
    if unknown:
        raise ValueError(f"this {program.spec.architecture} has no weight {min(unknown)!r}")
    parameters, statistics = program.pack(weights)
    return Packed(backend.tensor(parameters), backend.tensor(statistics))
