"""The Adam optimiser, with Keras' defaults, on flat vectors."""

import numpy as np
from keras import ops

from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.engine.records import Controls, Packed, Rules, State

BETA_1 = 0.9
BETA_2 = 0.999
EPSILON = 1e-7


def bias_corrected(rates: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Learning rates that allow for the moments having started at zero. `steps` count from 1."""
    return rates * np.sqrt(1 - BETA_2**steps) / (1 - BETA_1**steps)


def adam_step(state: State, gradient: Tensor, rules: Rules, controls: Controls) -> State:
    """Moves the free parameters down the gradient of the loss and of the job's penalties."""
    parameters, statistics = state.weights
    gradient = gradient + rules.stiffness * parameters - rules.pull
    gradient = ops.where(rules.free_parameters > 0, gradient, 0.0)

    momentum = state.momentum
    velocity = state.velocity
    momentum = momentum + (gradient - momentum) * (controls.active * (1 - BETA_1))
    velocity = velocity + (ops.square(gradient) - velocity) * (controls.active * (1 - BETA_2))
    parameters = parameters - controls.learning_rate * momentum / (ops.sqrt(velocity) + EPSILON)
    return State(Packed(parameters, statistics), momentum, velocity)
