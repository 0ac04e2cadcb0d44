"""The peers: both networks from standard Keras layers, trained by `model.fit`.

Keras has no top-k attention and no need here for masks, so the peers do a little less work.
"""

import time
from typing import Any

import keras
import numpy as np
from keras import layers

from fabnb.training import Job, Schedule, Spec

QUERIES = 2  # The decoder's learned tokens, as in fabnb's network.


class Learned(layers.Layer):
    """Adds a learned vector to each token, after a learned slope if `sloped`."""

    def __init__(self, tokens: int, width: int, spread: float, sloped: bool = False) -> None:
        super().__init__()
        self.shift = self.add_weight((tokens, width), keras.initializers.RandomNormal(0, spread))
        normal = keras.initializers.RandomNormal(0, 1)
        self.slope = self.add_weight((tokens, width), normal) if sloped else 1.0

    def call(self, x: Any) -> Any:
        return x * self.slope + self.shift


class Hybrid(layers.Layer):
    """A blend of BatchNorm and LayerNorm."""

    def __init__(self) -> None:
        super().__init__()
        self.alpha = self.add_weight((), "zeros", trainable=False)
        self.batch = layers.BatchNormalization(momentum=0.9)
        self.layer = layers.LayerNormalization()

    def call(self, x: Any) -> Any:
        return self.alpha * self.batch(x) + (1 - self.alpha) * self.layer(x)


class Epochs(keras.callbacks.Callback):
    """Times each epoch and sets alpha from its loss."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: list[float] = []

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if epoch:
            for layer in self.model.layers:
                if isinstance(layer, Hybrid):
                    layer.alpha.assign(float(self.loss <= 0.5))
        self.began = time.perf_counter()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.loss = logs["loss"]
        self.seconds.append(time.perf_counter() - self.began)


def attention(spec: Spec) -> layers.Layer:
    return layers.MultiHeadAttention(spec.heads, spec.width // spec.heads)


def conformer(spec: Spec, values: Any) -> Any:
    x = layers.Dense(spec.width, "sigmoid")(values)
    x = Learned(spec.tokens, spec.width, 0.02)(x)
    x = x + layers.Dropout(spec.dropout)(attention(spec)(x, x))
    for _ in range(spec.blocks):
        y = layers.Dense(spec.width)(x) * layers.Dense(spec.width, "sigmoid")(x)
        y = layers.Conv1D(spec.width, 3, padding="same")(y)
        y = layers.BatchNormalization(momentum=0.9)(y)
        y = layers.Dense(spec.width)(keras.ops.silu(y))
        x = x + layers.Dropout(spec.dropout)(y)
    return layers.GlobalAveragePooling1D()(x)


def hn_transformer(spec: Spec, values: Any) -> Any:
    def add_and_norm(x: Any, y: Any) -> Any:
        return layers.LayerNormalization()(x + layers.Dropout(spec.dropout)(y))

    def attend(x: Any, memory: Any, causal: bool = False) -> Any:
        attended = attention(spec)(x, memory, use_causal_mask=causal)
        return add_and_norm(x, Hybrid()(attended))

    def feed_forward(x: Any) -> Any:
        expanded = layers.Dense(2 * spec.width, "relu")(x)
        return add_and_norm(x, layers.Dense(spec.width)(expanded))

    memory = Learned(spec.tokens, spec.width, 0.5, sloped=True)(values)
    for _ in range(spec.blocks):
        memory = feed_forward(attend(memory, memory))
    x = Learned(QUERIES, spec.width, 0.5)(values[:, :QUERIES] * 0)
    for _ in range(spec.blocks):
        x = attend(x, x, causal=True)
        x = feed_forward(attend(x, memory))
    return layers.Flatten()(x)


def build(spec: Spec) -> keras.Model:
    values = keras.Input((spec.tokens, spec.features))
    body = conformer if spec.architecture == "conformer" else hn_transformer
    return keras.Model(values, layers.Dense(spec.targets)(body(spec, values)))


def fit(
    spec: Spec, job: Job, schedule: Schedule, steps_per_execution: int = 1
) -> tuple[keras.Model, list[float]]:
    """The model at its best epoch, and the seconds that each epoch took."""

    def balanced(targets: np.ndarray) -> np.ndarray:
        return np.where(targets[:, 0] > 0, 0.5 / targets.mean(), 0.5 / (1 - targets.mean()))

    keras.utils.set_random_seed(job.seed)
    model = build(spec)
    epochs = Epochs()
    model.compile(
        keras.optimizers.Adam(schedule.learning_rate),
        keras.losses.BinaryCrossentropy(from_logits=True),
        steps_per_execution=steps_per_execution,
    )
    stopping = keras.callbacks.EarlyStopping(patience=schedule.patience, restore_best_weights=True)
    model.fit(
        job.train.values,
        job.train.targets,
        sample_weight=balanced(job.train.targets),
        validation_data=(job.stop.values, job.stop.targets, balanced(job.stop.targets)),
        batch_size=schedule.batch_size,
        epochs=schedule.epochs,
        callbacks=[epochs, stopping],
        verbose=0,
    )
    return model, epochs.seconds
