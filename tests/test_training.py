"""The training loop. Specs and trainings are shared between tests, so that few graphs are traced.

This file needs only NumPy, Keras and a backend, so that it runs on a bare GPU machine. Tests with
`on_jax` in their names are skipped on TensorFlow, and a slow test runs them in another process.
"""

import itertools
import os
import pickle
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest

from fabnb.networks import backend, exported
from fabnb.networks.architectures.catalog import build
from fabnb.networks.engine import loop
from fabnb.networks.engine.alone import Alone
from fabnb.networks.engine.batches import learning_rates
from fabnb.networks.engine.loss import label_losses, label_shares
from fabnb.networks.engine.program import program_for
from fabnb.networks.engine.stopping import EarlyStopping
from fabnb.networks.export import export
from fabnb.networks.gpu_options import SMALL_TILES, gpu_options
from fabnb.networks.inference import attribution, outputs_and_hidden
from fabnb.networks.spec import Architecture
from fabnb.training import Examples, Job, Schedule, Spec, predict, train

ROOT = Path(__file__).parents[1]
CONFORMER = Spec("conformer", 4, 1, (True, False), width=8, heads=2, blocks=1, top_k=2)
HN = replace(CONFORMER, architecture="hn_transformer")
SCHEDULE = Schedule(0.01, 32, epochs=8, patience=8)
ON_GPU = bool(backend.gpu_name())

needs_jax = pytest.mark.skipif(not backend.IS_JAX, reason="JAX is not the backend")
needs_tensorflow = pytest.mark.skipif(backend.IS_JAX, reason="TensorFlow is not the backend")


@pytest.fixture
def full_precision():
    """For a test that compares training with another computation, to more than three digits."""
    with backend.full_precision():
        yield


def planted(count, seed=0):
    """Token 0 decides pass or fail; token 1 is the measurement. Some labels are missing."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((count, 4, 1), "float32")
    mask = np.ones((count, 4), bool)
    mask[:, 3] = rng.random(count) > 0.3
    targets = np.stack([values[:, 0, 0] > 0.7, values[:, 1, 0]], 1).astype("float32")
    targets[::7, 0] = np.nan
    targets[::5, 1] = np.nan
    return Examples(values, mask, targets)


TRAIN = planted(300)
STOP = planted(80, 1)
JOB = Job(TRAIN, STOP, seed=0)


def fitted(spec, job=JOB, schedule=SCHEDULE):
    return train(spec, [job], schedule)[0]


@cache
def usual_weights(spec):
    return fitted(spec).weights


def curve(trained, name):
    return [getattr(epoch, name) for epoch in trained.history]


def on_stop_rows(spec, weights):
    return predict(spec, weights, STOP.values, STOP.mask)


def stop_loss(spec, weights):
    outputs = on_stop_rows(spec, weights)
    losses = label_losses(
        np, outputs, np.nan_to_num(STOP.targets), spec.binary, squared_error=False
    )
    return (losses * label_shares(STOP.targets, spec.binary, balanced=True)).sum()


def roc_auc(failed, scores):
    return np.mean(scores[failed][:, None] > scores[~failed])


def assert_same_training(spec, weights, expected):
    """A GPU orders its sums by how many jobs run, and Adam magnifies the last bit. On an H100
    that moved losses by about 1%."""
    if ON_GPU:
        assert stop_loss(spec, weights) == pytest.approx(stop_loss(spec, expected), rel=0.03)
    else:
        np.testing.assert_equal(weights, expected)


def shifted_job(start, **changes):
    """A job whose labels contradict what `start` has learnt."""
    rows = [part._replace(targets=np.abs(1 - part.targets)) for part in (planted(90, 4), STOP)]
    return Job(*rows, seed=1, start=start, **changes)


@pytest.mark.parametrize("architecture", Architecture)
def test_every_architecture_learns_a_planted_signal(architecture):
    spec = replace(CONFORMER, architecture=architecture)
    weights = fitted(spec, schedule=replace(SCHEDULE, epochs=20)).weights
    test = planted(400, 2)
    outputs = predict(spec, weights, test.values, test.mask)
    assert roc_auc(test.values[:, 0, 0] > 0.7, outputs[:, 0]) > 0.9
    assert np.corrcoef(test.values[:, 1, 0], outputs[:, 1])[0, 1] > 0.8


@pytest.mark.parametrize(
    ("architecture", "stage", "taught"),
    [
        ("autoencoder", 0, {"encoder_0", "encoder_1", "decoder_0", "decoder_1"}),
        ("stacked_autoencoder", 0, {"encoder_0", "decoder_0"}),
        ("stacked_autoencoder", 1, {"encoder_1", "decoder_1"}),
        ("stacked_autoencoder", 2, {"encoder_2", "decoder_2"}),
        ("xlnet", 0, {"embedding", "encoder_0", "readout"}),
    ],
)
def test_pretraining_teaches_its_own_layers_without_labels(architecture, stage, taught):
    program = program_for(replace(CONFORMER, architecture=architecture))
    alike = Examples(TRAIN.values[:, [0, 0, 0, 0]], TRAIN.mask, TRAIN.targets * np.nan)
    driver = Alone(program, [Job(alike, alike, 0)], SCHEDULE)
    (run,) = driver.runs
    state = loop.with_new_optimiser(driver.start)
    losses = []
    for epoch in range(6):
        state, (loss,) = driver.run_epoch(state, stage, [run.planner.plan(stage, epoch)])
        losses.append(loss)
    moved = program.parameters.unpack(np.asarray(state.weights.parameters) != run.start.parameters)
    assert {name.split(".")[0] for name, changes in moved.items() if changes.any()} == taught
    assert losses[-1] < 0.7 * losses[0]


def test_train_runs_the_pretraining():
    spec = replace(CONFORMER, architecture="stacked_autoencoder")
    trained = fitted(spec).weights
    initial = program_for(spec).initial_weights(0)
    # Only pretraining reaches the decoders.
    assert all((trained[n] != initial[n]).any() for n in trained if n.startswith("decoder"))


def test_loss_is_masked_class_balanced_cross_entropy_and_huber():
    outputs = np.array([[0.0, 0.5], [2.0, 3.0], [-1.0, 9.0], [500.0, 9.0]])
    targets = np.array([[1, 0], [0, 0], [0, np.nan], [np.nan, np.nan]])
    entropy = np.log(2) / 2 + (np.log1p(np.exp(2)) + np.log1p(np.exp(-1))) / 4
    huber = (0.125 + 2.5) / 2
    shares = label_shares(targets, (True, False), balanced=True)
    losses = label_losses(np, outputs, np.nan_to_num(targets), (True, False), squared_error=False)
    assert (losses * shares).sum() == pytest.approx((entropy + huber) / 2)
    squared = label_losses(np, outputs, np.nan_to_num(targets), (True, False), squared_error=True)
    np.testing.assert_allclose(squared[1], [(1 / (1 + np.exp(-2))) ** 2, 9])


def test_steps_match_keras_own_adam_loss_and_l2(full_precision):
    spec = Spec("dnn", 4, 1, (True,), width=4, blocks=1, dropout=0.0, l2=0.01)
    labels = (TRAIN.values[:, 0] > 0.7).astype("float32")
    rows = Examples(TRAIN.values, TRAIN.mask, labels)
    ours = fitted(spec, Job(rows, rows, 0), Schedule(0.01, 300, epochs=5, patience=5))
    model = build(spec, program_for(spec).initial_weights(0))
    model.compile(keras.optimizers.Adam(0.01), keras.losses.BinaryCrossentropy(from_logits=True))
    balance = np.where(labels[:, 0], 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))
    model.fit(rows[:2], labels, sample_weight=balance, batch_size=300, epochs=5, verbose=0)
    for variable in model.weights:
        np.testing.assert_allclose(
            ours.weights[variable.name], variable.numpy(), atol=1e-3 if ON_GPU else 1e-5
        )


def test_learning_rate_warms_up_then_falls_as_the_inverse_square_root():
    steps = np.array([1, 5, 10, 40])
    constant = Schedule(learning_rate=2, batch_size=1, epochs=1, patience=1)
    warming = replace(constant, warmup=0.1)
    np.testing.assert_allclose(learning_rates(warming, steps, 100), [0.2, 1, 2, 1])
    np.testing.assert_allclose(learning_rates(constant, steps, 100), 2)


def test_alpha_follows_the_previous_epochs_loss_and_is_saved(full_precision):
    trained = fitted(HN)
    alphas = curve(trained, "alpha")
    assert alphas == [0.0] + [float(loss <= 0.5) for loss in curve(trained, "loss")[:-1]]
    best = min(trained.history, key=lambda epoch: epoch.stop_loss)
    assert trained.weights["hybrid.alpha"] == best.alpha == 1
    assert stop_loss(HN, trained.weights) == pytest.approx(best.stop_loss, rel=1e-4)
    as_layer_norm = trained.weights | {"hybrid.alpha": np.zeros((), "float32")}
    assert stop_loss(HN, as_layer_norm) != pytest.approx(best.stop_loss, rel=0.01)


def test_a_learned_blend_moves_from_one_half():
    alphas = curve(fitted(replace(HN, normalization="learned")), "alpha")
    assert all(0 < alpha < 1 for alpha in alphas) and len(set(alphas)) == len(alphas)


def test_early_stopping_restores_the_best_epoch_and_finishes_the_progress():
    misled = Job(TRAIN, STOP._replace(targets=STOP.targets[::-1]), 0)
    schedule = replace(SCHEDULE, epochs=30, patience=2)
    seen = []
    stopped, _ = train(CONFORMER, [misled, JOB], schedule, lambda *count: seen.append(count))
    best = int(np.argmin(curve(stopped, "stop_loss")))
    assert len(stopped.history) == best + 3 < 30
    shorter = fitted(CONFORMER, misled, replace(schedule, epochs=best + 1))
    assert_same_training(CONFORMER, stopped.weights, shorter.weights)
    assert seen[-1] == (60, 60) and all(a < b for a, b in itertools.pairwise(seen))


def test_the_literal_recipe_stops_on_accuracy():
    rows = Examples(TRAIN.values[:2], TRAIN.mask[:2], np.array([[0.0], [1.0]]))
    stopping = EarlyStopping(Job(rows, rows, 0), (True,), replace(SCHEDULE, literal=True))
    accurate = stopping.judge(np.array([[-0.1], [0.1]]), "accurate")
    confident = stopping.judge(np.array([[-9.0], [-0.1]]), "confident")
    assert confident < accurate and stopping.best_weights == "accurate"


def test_a_job_is_bit_identical_alone_or_among_others():
    others = [Job(planted(50, 3), STOP, 5), JOB, replace(JOB, seed=1)]
    with backend.full_precision():  # A GPU's usual rounding differs with the number of jobs.
        _, among, reseeded = train(HN, others, SCHEDULE)
        alone = fitted(HN)
    assert_same_training(HN, among.weights, alone.weights)
    assert (among.weights["head.kernel"] != reseeded.weights["head.kernel"]).all()


def test_frozen_weights_and_statistics_are_bit_identical():
    source = usual_weights(CONFORMER)
    prefixes = [("block_0.",), ("embedding.", "attention.", "block_0."), ()]
    jobs = [shifted_job(source, frozen=frozen) for frozen in prefixes]
    for job, trained in zip(jobs, train(CONFORMER, jobs, SCHEDULE), strict=True):
        same = {n for n, value in trained.weights.items() if value.tobytes() == source[n].tobytes()}
        assert same == {name for name in source if name.startswith(job.frozen)}
        assert ("block_0.norm.mean" in same) == bool(job.frozen)


def test_frozen_batch_norm_uses_its_stored_statistics_while_training(full_precision):
    spec = replace(CONFORMER, dropout=0.0)
    start = program_for(spec).initial_weights(0) | {"block_0.norm.mean": np.ones(8, "float32")}
    job = Job(STOP, STOP, 0, start, frozen=("block_0.",))
    (epoch,) = fitted(spec, job, Schedule(0.01, 80, epochs=1, patience=1)).history
    assert epoch.loss == pytest.approx(stop_loss(spec, start), rel=1e-5)


def test_an_anchor_keeps_weights_near_their_start():
    source = usual_weights(CONFORMER)
    free, held = train(CONFORMER, [shifted_job(source, anchor=a) for a in (0, 5)], SCHEDULE)

    def distance(trained):
        return sum(((trained.weights[n] - source[n]) ** 2).sum() for n in source if "kernel" in n)

    assert 0 < distance(held) < distance(free) / 5


def test_a_start_that_training_cannot_beat_is_returned():
    source = usual_weights(CONFORMER)
    harmful = replace(shifted_job(source), stop=STOP)
    np.testing.assert_equal(fitted(CONFORMER, harmful).weights, source)


@pytest.mark.parametrize("spec", [CONFORMER, HN], ids=["conformer", "hn_transformer"])
def test_tiny_one_class_and_unlabelled_sets_train(spec):
    tiny = planted(8)
    passes = tiny._replace(targets=tiny.targets * 0)
    unlabelled = tiny._replace(targets=tiny.targets * np.nan)
    without_tokens = tiny._replace(mask=tiny.mask & False)
    pairs = [
        (tiny, passes),
        (passes, tiny),
        (tiny, tiny.take(slice(0))),
        (unlabelled, unlabelled),
        (tiny.take(slice(1, 2)), tiny),
        (without_tokens, tiny),
    ]
    for trained in train(spec, [Job(*pair, seed=0) for pair in pairs], SCHEDULE):
        assert np.isfinite(on_stop_rows(spec, trained.weights)).all()
        assert np.isfinite(trained.history).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"frozen": ("blok_0.",)}, "blok_0"),
        ({"start": {"head.bias": np.zeros(5)}}, "head.bias"),
        ({"train": TRAIN._replace(targets=TRAIN.targets + 2)}, "pass/fail"),
        ({"train": TRAIN._replace(values=TRAIN.values[:, :3])}, "shapes"),
        ({"train": TRAIN._replace(values=TRAIN.values * np.nan)}, "finite"),
    ],
)
def test_a_bad_job_says_what_is_wrong(change, message):
    with pytest.raises((ValueError, FloatingPointError), match=message):
        fitted(CONFORMER, replace(JOB, **change))


def test_prediction_does_not_depend_on_chunks():
    weights = usual_weights(HN)
    values, mask, _ = planted(1100)
    outputs = predict(HN, weights, values, mask)
    last_alone = predict(HN, weights, values[-1:], mask[-1:])
    np.testing.assert_allclose(last_alone, outputs[-1:], atol=1e-4)
    assert predict(HN, weights, values[:0], mask[:0]).shape == (0, 2)


def test_predictions_are_at_full_precision_without_being_asked():
    """On a GPU, whose usual matrix products would miss by about 1e-3."""
    spec = Spec("dnn", 64, 1, (False,), blocks=1)
    weights = program_for(spec).initial_weights(0)
    values = np.random.default_rng(0).standard_normal((256, 64, 1), "float32")
    hidden = values[..., 0].astype(float)
    for layer in ("deep_0", "deep_1"):
        hidden = np.maximum(hidden @ weights[f"{layer}.kernel"], 0)
    found = predict(spec, weights, values, np.ones((256, 64)))
    np.testing.assert_allclose(found, hidden @ weights["head.kernel"], atol=1e-5)


def test_attribution_is_slope_times_value():
    weights = usual_weights(CONFORMER)
    values, mask, _ = STOP
    shares = attribution(CONFORMER, weights, values, mask)
    up, down = (predict(CONFORMER, weights, values * by, mask) for by in (1.01, 0.99))
    np.testing.assert_allclose(shares.sum((1, 2)), (up - down) / 0.02, atol=0.02)
    assert list(np.abs(shares).mean((0, 2)).argmax(0)) == [0, 1] and not shares[~mask].any()


@pytest.mark.slow
def test_keras_own_fit_switches_the_normalisation_and_penalises_kernels():
    spec = replace(HN, binary=(True,), l2=0.01)
    model = build(spec, program_for(spec).initial_weights(0))
    kernels = [variable.numpy() for variable in model.weights if "kernel" in variable.name]
    assert float(sum(model.losses)) == pytest.approx(0.01 * sum((k**2).sum() for k in kernels))

    labels = 1.0 * (TRAIN.values[:, 0] > 0)
    alphas = []
    note = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: alphas.append(float(note.model.alpha()))
    )
    model.compile(keras.optimizers.Adam(0.01), keras.losses.BinaryCrossentropy(from_logits=True))
    # Batches of one size are traced once.
    options = {"batch_size": 30, "verbose": 0}
    history = model.fit(TRAIN.values, labels, epochs=4, callbacks=note, **options).history
    assert alphas == [0.0] + [float(loss <= 0.5) for loss in history["label_loss"][:-1]]
    # The penalty alone keeps the total over the switch.
    assert alphas[-1] == 1 and min(history["loss"][:-1]) > 0.5
    assert isinstance(model.evaluate(TRAIN.values, labels, **options), float)
    model.switch_normalization(0.6)
    assert model.alpha() == 0

    outer = keras.Sequential([keras.Input((4, 1)), model])
    # Two steps are not worth TensorFlow's tracing. JAX would compile each operation apart.
    eagerly = not backend.IS_JAX
    outer.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True), run_eagerly=eagerly)
    outer.fit(TRAIN.values[:32], labels[:32], epochs=2, verbose=0, callbacks=[model.switcher])
    assert model.alpha() == 1


def in_fresh_process(*arguments, **variables):
    """Runs Python with these arguments, and with these environment variables changed."""
    environment = os.environ | variables
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # This process holds most of a GPU.
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


@needs_tensorflow
@pytest.mark.parametrize("spec", [CONFORMER, HN], ids=["conformer", "hn_transformer"])
def test_an_exported_network_gives_what_keras_does(spec):
    arguments = (spec, usual_weights(spec), *planted(300, 7)[:2])
    expected = outputs_and_hidden(*arguments)
    graph = export(spec)
    with mock.patch("fabnb.networks.inference.outputs_and_hidden", None):
        found = exported.outputs_and_hidden(*arguments, graph)
    np.testing.assert_allclose(found, expected, atol=1e-4)

    # Another network's graph is passed over.
    other_graph = export(HN if spec == CONFORMER else CONFORMER)
    np.testing.assert_array_equal(exported.outputs_and_hidden(*arguments, other_graph), expected)


@needs_tensorflow
def test_the_onnx_runtime_runs_alone_and_reports_to_nobody(tmp_path):
    arguments = CONFORMER, usual_weights(CONFORMER), STOP.values, STOP.mask, export(CONFORMER)
    code = (
        "import pickle, sys; from fabnb.networks.exported import outputs_and_hidden;"
        "outputs_and_hidden(*pickle.load(sys.stdin.buffer)); assert 'keras' not in sys.modules"
    )
    # Its telemetry begins by writing an id for the device under the home folder.
    home = {name: str(tmp_path) for name in ("HOME", "XDG_CACHE_HOME")}
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"} | home
    command = [sys.executable, "-c", code]
    subprocess.run(command, input=pickle.dumps(arguments), env=environment, cwd=ROOT, check=True)
    assert not list(tmp_path.iterdir())


def check_export_beside_a_rounding_device():
    """A second logical CPU stands in for a GPU. TensorFlow places the work as usual, and whatever
    it runs there has its inputs cut to the ten bits of TF32."""
    import tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    exact_call = tf.raw_ops.PartitionedCall

    def rounding_call(args, **options):
        outputs = exact_call(args=args, **options)
        if outputs[0].device.endswith("CPU:0"):
            return outputs
        cut = [(arg.numpy().view("uint32") & 0xFFFFE000).view("float32") for arg in args]
        return exact_call(args=[tf.constant(arg) for arg in cut], **options)

    with tf.device("CPU:1"), mock.patch.object(tf.raw_ops, "PartitionedCall", rounding_call):
        with mock.patch.object(backend, "full_precision", nullcontext):
            assert export(CONFORMER) is None, "The stand-in is too exact to show the fault."
        export.cache_clear()
        assert export(CONFORMER) is not None
    assert tf.config.experimental.tensor_float_32_execution_enabled()


@needs_tensorflow
@pytest.mark.slow
def test_a_network_is_exported_although_the_default_device_rounds():
    in_fresh_process(__file__, "check_export_beside_a_rounding_device")


def save_trained(folder, weights_of):
    for spec in CONFORMER, HN:
        stem = folder / spec.architecture
        weights = weights_of(spec)
        np.savez(stem, **weights)
        np.save(stem, on_stop_rows(spec, weights))
        build(spec, weights).save(f"{stem}.keras")


def check_reloading(folder):
    for spec in CONFORMER, HN:
        stem = f"{folder}/{spec.architecture}"
        expected = np.load(f"{stem}.npy")
        weights = dict(np.load(f"{stem}.npz"))
        np.testing.assert_allclose(on_stop_rows(spec, weights), expected, atol=1e-4)
        with backend.full_precision():
            model = keras.saving.load_model(f"{stem}.keras")
            np.testing.assert_allclose(model.predict(STOP[:2], 80, verbose=0), expected, atol=1e-4)
        assert model.spec == spec
    assert model.alpha() == 1


def check_same_backend(folder):
    check_reloading(folder)
    np.testing.assert_equal(usual_weights(HN), dict(np.load(f"{folder}/hn_transformer.npz")))


@pytest.mark.slow
def test_saved_models_reload_and_a_rerun_is_bit_identical(tmp_path):
    save_trained(tmp_path, usual_weights)
    in_fresh_process(__file__, "check_same_backend", tmp_path)


def check_other_backend(folder):
    check_reloading(folder)
    with backend.full_precision():
        retrained = on_stop_rows(CONFORMER, fitted(CONFORMER).weights)
    np.testing.assert_allclose(retrained, np.load(f"{folder}/conformer.npy"), atol=0.01)
    test_frozen_weights_and_statistics_are_bit_identical()


def other_backend():
    """The environment variables for it. Compiling is most of JAX's time here."""
    name = "tensorflow" if backend.IS_JAX else "jax"
    if not find_spec(name):
        pytest.skip(f"{name} is not installed")
    return {"KERAS_BACKEND": name, "JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}


@pytest.mark.slow
def test_the_other_backend_reloads_saved_models_and_trains_alike(tmp_path, full_precision):
    variables = other_backend()
    save_trained(tmp_path, lambda spec: fitted(spec).weights)
    in_fresh_process(__file__, "check_other_backend", tmp_path, **variables)


@pytest.mark.slow
@needs_tensorflow
def test_the_tests_that_need_jax_pass_there():
    chosen = "on_jax or keras_own_fit"
    arguments = ["-m", "pytest", __file__, "-k", chosen, "-p", "no:cacheprovider"]
    assert "skipped" not in in_fresh_process(*arguments, **other_backend())


@needs_jax
@pytest.mark.parametrize("jobs", [1, 5])
def test_xla_takes_the_gpu_options_on_jax(jobs):
    """XLA reads GPU options on any device, so a CPU refuses the ones that a GPU would."""
    import jax

    from fabnb.networks.backend import on_jax

    options = gpu_options(jobs) | {"xla_gpu_option_that_was_dropped": 1}
    with (
        mock.patch.object(on_jax, "gpu_name", lambda: "GPU"),
        mock.patch.object(jax, "jit", wraps=jax.jit) as jit,
    ):
        assert on_jax.jit(lambda x: 2 * x, options)(3.0) == 6
    taken = jit.call_args.kwargs["compiler_options"]
    assert taken["xla_gpu_autotune_level"] == 0
    # An option that XLA has renamed is left out in silence, so each must be taken under some name.
    assert SMALL_TILES in taken.values()
    assert all(name in taken for name, value in gpu_options(jobs).items() if value != SMALL_TILES)


def fit_and_compare_with_alone(together):
    joint = loop.fit(together, lambda epochs: None)
    spec = together.program.spec
    for run, found in zip(together.runs, joint, strict=True):
        driver = Alone(together.program, [run.job], together.schedule)
        (alone,) = loop.fit(driver, lambda epochs: None)
        assert curve(found, "alpha") == curve(alone, "alpha")
        for name in "loss", "stop_loss":
            np.testing.assert_allclose(curve(found, name), curve(alone, name), rtol=1e-3)
        outputs = [on_stop_rows(spec, each.weights) for each in (found, alone)]
        np.testing.assert_allclose(*outputs, atol=5e-3)
    return joint


@needs_jax
def test_jobs_trained_together_agree_with_jobs_alone_on_jax(full_precision):
    from fabnb.networks.engine.together import Together

    start = usual_weights(HN)
    jobs = [
        JOB,
        Job(planted(20, 5), STOP._replace(targets=STOP.targets[::-1]), 1),
        shifted_job(start, frozen=("encoder_0.",), anchor=0.01),
    ]
    # BatchNorm cancels these, so their gradient is only rounding, which Adam would magnify.
    cancelled = tuple(name for name in start if name.endswith(("qkv.bias", "output.bias")))
    jobs = [replace(job, frozen=job.frozen + cancelled) for job in jobs]
    together = Together(program_for(HN), jobs, replace(SCHEDULE, epochs=5, patience=1))
    joint = fit_and_compare_with_alone(together)
    assert len({len(trained.history) for trained in joint}) > 1
    assert len({trained.history[0].alpha for trained in joint}) > 1
    for name, value in joint[2].weights.items():
        assert not name.startswith("encoder_0.") or value.tobytes() == start[name].tobytes()


@needs_jax
def test_rows_that_do_not_fit_on_the_device_are_streamed_on_jax(full_precision, monkeypatch):
    from fabnb.networks.engine.together import Together

    monkeypatch.setattr("fabnb.networks.engine.feed.memory_budget", lambda: 8000)
    jobs = [JOB, Job(planted(20, 5), STOP, 1), Job(TRAIN, planted(300, 6), 2)]
    program = program_for(replace(CONFORMER, architecture="autoencoder"))
    together = Together(program, jobs, replace(SCHEDULE, epochs=3))
    assert together.train_feed.is_streamed and together.stop_feed.is_streamed
    fit_and_compare_with_alone(together)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
