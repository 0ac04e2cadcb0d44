"""The training loop. Specs are shared between tests, so that few graphs are traced."""

import itertools
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fabnb.models.transfer import frozen_for
from fabnb.networks import backend, exported
from fabnb.networks.catalog import NETWORKS, Spec, build
from fabnb.networks.inference import attribution, with_hidden
from fabnb.networks.jobs import Examples, Job, Schedule
from fabnb.networks.loss import label_shares, losses
from fabnb.networks.program import program_for
from fabnb.networks.run import Run
from fabnb.networks.stepwise import Stepwise
from fabnb.networks.training import train

CONFORMER = Spec("conformer", 4, 1, (True, False), width=8, heads=2, blocks=1, top_k=2)
HN = replace(CONFORMER, architecture="hn_transformer")
SCHEDULE = Schedule(0.01, 32, epochs=8, patience=8)
ON_GPU = bool(backend.gpu_name() or os.environ.get("TRAINED_ON_GPU"))


def planted(count, seed=0):
    """Token 0 decides pass or fail; token 1 is the measurement. Some labels are missing."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((count, 4, 1), "float32")
    mask = np.ones((count, 4), bool)
    mask[:, 3] = rng.random(count) > 0.3
    targets = np.stack([values[:, 0, 0] > 0.7, values[:, 1, 0]], 1).astype("float32")
    targets[::7, 0] = targets[::5, 1] = np.nan
    return Examples(values, mask, targets)


TRAIN, STOP = planted(300), planted(80, 1)
JOB = Job(TRAIN, STOP, seed=0)


def predict(spec, *arguments):
    return with_hidden(spec, *arguments)[:, : spec.targets]


def fitted(spec, job=JOB, schedule=SCHEDULE):
    return train(spec, [job], schedule)[0]


def stop_loss(spec, weights):
    outputs = predict(spec, weights, STOP.values, STOP.mask)
    each = losses(np, outputs, np.nan_to_num(STOP.targets), spec.binary, False)
    return (each * label_shares(STOP.targets, spec.binary, True)).sum()


def assert_same_training(spec, weights, expected):
    """A GPU orders its sums by how many jobs run, and Adam magnifies the last bit. On an H100
    that moved losses by about 1%."""
    if ON_GPU:
        assert stop_loss(spec, weights) == pytest.approx(stop_loss(spec, expected), rel=0.03)
    else:
        np.testing.assert_equal(weights, expected)


@pytest.mark.parametrize("architecture", NETWORKS)
def test_every_architecture_learns_a_planted_signal(architecture):
    spec, test = replace(CONFORMER, architecture=architecture), planted(400, 2)
    weights = fitted(spec, schedule=replace(SCHEDULE, epochs=20)).weights
    outputs = predict(spec, weights, test.values, test.mask)
    assert roc_auc_score(test.values[:, 0, 0] > 0.7, outputs[:, 0]) > 0.9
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
    run = Run(program, Job(alike, alike, 0), SCHEDULE)
    driver = Stepwise([run])
    history = [driver.epoch(stage, [run.plan(stage, epoch)])[0] for epoch in range(6)]
    moved = program.parameters.unpack(np.asarray(driver.state[0]) != run.start[0])
    assert {name.split(".")[0] for name, changes in moved.items() if changes.any()} == taught
    assert history[-1] < 0.7 * history[0]


def test_train_runs_the_pretraining():
    spec = replace(CONFORMER, architecture="stacked_autoencoder")
    trained, initial = fitted(spec).weights, program_for(spec).initial_weights(0)
    # Only pretraining reaches the decoders.
    assert all((trained[n] != initial[n]).any() for n in trained if n.startswith("decoder"))


def test_loss_is_masked_class_balanced_cross_entropy_and_huber():
    outputs = np.array([[0.0, 0.5], [2.0, 3.0], [-1.0, 9.0], [500.0, 9.0]])
    targets = np.array([[1, 0], [0, 0], [0, np.nan], [np.nan, np.nan]])
    entropy = np.log(2) / 2 + (np.log1p(np.exp(2)) + np.log1p(np.exp(-1))) / 4
    huber = (0.125 + 2.5) / 2
    shares = label_shares(targets, (True, False), balanced=True)
    each = losses(np, outputs, np.nan_to_num(targets), (True, False), literal=False)
    assert (each * shares).sum() == pytest.approx((entropy + huber) / 2)
    squared = losses(np, outputs, np.nan_to_num(targets), (True, False), literal=True)
    np.testing.assert_allclose(squared[1], [(1 / (1 + np.exp(-2))) ** 2, 9])


def test_steps_match_keras_own_adam_loss_and_l2():
    spec = Spec("dnn", 4, 1, (True,), width=4, blocks=1, dropout=0.0, l2=0.01)
    labels = (TRAIN.values[:, 0] > 0.7).astype("float32")
    rows, start = Examples(TRAIN.values, TRAIN.mask, labels), program_for(spec).initial_weights(0)
    ours = fitted(spec, Job(rows, rows, 0), Schedule(0.01, 300, epochs=5, patience=5))
    model = build(spec, start)
    model.compile(keras.optimizers.Adam(0.01), keras.losses.BinaryCrossentropy(from_logits=True))
    balance = np.where(labels[:, 0], 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))
    model.fit(rows[:2], labels, sample_weight=balance, batch_size=300, epochs=5, verbose=0)
    for variable in model.weights:
        np.testing.assert_allclose(
            ours.weights[variable.name], variable.numpy(), atol=1e-3 if ON_GPU else 1e-5
        )


def test_learning_rate_warms_up_then_falls_as_the_inverse_square_root():
    steps = np.array([1, 5, 10, 40])
    np.testing.assert_allclose(Schedule(2, 1, 1, 1, 0.1).rates(steps, 100), [0.2, 1, 2, 1])
    np.testing.assert_allclose(Schedule(2, 1, 1, 1).rates(steps, 100), 2)


def test_alpha_follows_the_previous_epochs_loss_and_is_saved():
    trained = fitted(HN)
    history = trained.history
    assert history["alpha"] == [0.0] + [float(loss <= 0.5) for loss in history["loss"][:-1]]
    assert trained.weights["hybrid.alpha"] == history["alpha"][np.argmin(history["stop_loss"])] == 1
    assert stop_loss(HN, trained.weights) == pytest.approx(min(history["stop_loss"]), rel=1e-4)
    as_layer_norm = trained.weights | {"hybrid.alpha": np.zeros((), "float32")}
    assert stop_loss(HN, as_layer_norm) != pytest.approx(min(history["stop_loss"]), rel=0.01)


def test_a_learned_blend_moves_from_one_half():
    alphas = fitted(replace(HN, normalization="learned")).history["alpha"]
    assert all(0 < alpha < 1 for alpha in alphas) and len(set(alphas)) == len(alphas)


def test_early_stopping_restores_the_best_epoch_and_finishes_the_progress():
    noise = STOP._replace(targets=STOP.targets[::-1])
    seen, schedule = [], replace(SCHEDULE, epochs=30, patience=2)
    jobs = [Job(TRAIN, noise, 0), JOB]
    stopped, _ = train(CONFORMER, jobs, schedule, lambda *count: seen.append(count))
    best = int(np.argmin(stopped.history["stop_loss"]))
    assert len(stopped.history["loss"]) == best + 3 < 30
    shorter = fitted(CONFORMER, jobs[0], replace(schedule, epochs=best + 1))
    assert_same_training(CONFORMER, stopped.weights, shorter.weights)
    assert seen[-1] == (60, 60) and all(a < b for a, b in itertools.pairwise(seen))


def test_the_literal_recipe_stops_on_accuracy():
    spec = Spec("dnn", 4, 1, (True,), width=4, blocks=1)
    rows = Examples(TRAIN.values[:2], TRAIN.mask[:2], np.array([[0.0], [1.0]]))
    run = Run(program_for(spec), Job(rows, rows, 0), replace(SCHEDULE, literal=True))
    accurate = run.judge(np.array([[-0.1], [0.1]]), "accurate")
    confident = run.judge(np.array([[-9.0], [-0.1]]), "confident")
    assert confident < accurate and run.best == "accurate"


def test_a_job_is_bit_identical_alone_or_among_others():
    others = [Job(planted(50, 3), STOP, 5), JOB, replace(JOB, seed=1)]
    _, among, reseeded = train(HN, others, SCHEDULE)
    assert_same_training(HN, among.weights, fitted(HN).weights)
    assert (among.weights["head.kernel"] != reseeded.weights["head.kernel"]).all()


def shifted_job(start, **changes):
    rows = [part._replace(targets=np.abs(1 - part.targets)) for part in (planted(90, 4), STOP)]
    return Job(*rows, seed=1, start=start, **changes)


def test_frozen_weights_and_statistics_are_bit_identical():
    source = fitted(CONFORMER).weights
    arms = ["transfer", "head_only", "full"]
    jobs = [shifted_job(source, frozen=frozen_for(arm, 1, 1)) for arm in arms]
    for job, trained in zip(jobs, train(CONFORMER, jobs, SCHEDULE), strict=True):
        same = {n for n, value in trained.weights.items() if value.tobytes() == source[n].tobytes()}
        assert same == {name for name in source if name.startswith(job.frozen)}
        assert ("block_0.norm.mean" in same) == bool(job.frozen)


def test_frozen_batch_norm_uses_its_stored_statistics_while_training():
    spec = replace(CONFORMER, dropout=0.0)
    start = program_for(spec).initial_weights(0) | {"block_0.norm.mean": np.ones(8, "float32")}
    job = Job(STOP, STOP, 0, start, frozen=("block_0.",))
    first_loss = fitted(spec, job, Schedule(0.01, 80, 1, 1)).history["loss"][0]
    assert first_loss == pytest.approx(stop_loss(spec, start), rel=1e-5)


def test_an_anchor_keeps_weights_near_their_start():
    source = fitted(CONFORMER).weights
    free, held = train(CONFORMER, [shifted_job(source, anchor=a) for a in (0, 5)], SCHEDULE)

    def distance(trained):
        return sum(((trained.weights[n] - source[n]) ** 2).sum() for n in source if "kernel" in n)

    assert 0 < distance(held) < distance(free) / 5


def test_a_start_that_training_cannot_beat_is_returned():
    source = fitted(CONFORMER).weights
    harmful = replace(shifted_job(source), stop=STOP)
    np.testing.assert_equal(fitted(CONFORMER, harmful).weights, source)


def test_tiny_one_class_and_unlabelled_sets_train():
    tiny = planted(8)
    passes, unlabelled = (tiny._replace(targets=tiny.targets * f) for f in (0, np.nan))
    empty, single = (Examples(*(part[1:end] for part in tiny)) for end in (1, 2))
    blank = tiny._replace(mask=tiny.mask & False)
    pairs = [
        (tiny, passes),
        (passes, tiny),
        (tiny, empty),
        (unlabelled, unlabelled),
        (single, tiny),
    ]
    for spec in CONFORMER, HN:
        for trained in train(spec, [Job(*pair, 0) for pair in [*pairs, (blank, tiny)]], SCHEDULE):
            assert np.isfinite(predict(spec, trained.weights, *STOP[:2])).all()
            assert np.isfinite(list(trained.history.values())).all()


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
    weights, (values, mask, _) = fitted(HN).weights, planted(1100)
    outputs = predict(HN, weights, values, mask)
    np.testing.assert_allclose(
        predict(HN, weights, values[-1:], mask[-1:]), outputs[-1:], atol=1e-4
    )
    assert predict(HN, weights, values[:0], mask[:0]).shape == (0, 2)


def test_attribution_is_slope_times_value():
    weights, (values, mask, _) = fitted(CONFORMER).weights, STOP
    shares = attribution(CONFORMER, weights, values, mask)
    up, down = (predict(CONFORMER, weights, values * by, mask) for by in (1.01, 0.99))
    np.testing.assert_allclose(shares.sum((1, 2)), (up - down) / 0.02, atol=0.02)
    assert list(np.abs(shares).mean((0, 2)).argmax(0)) == [0, 1] and not shares[~mask].any()


@pytest.mark.skipif(backend.IS_JAX, reason="only TensorFlow's graphs are exported")
@pytest.mark.parametrize("spec", [CONFORMER, HN], ids=lambda spec: spec.architecture)
def test_an_exported_network_gives_what_keras_does(spec, monkeypatch):
    weights, graph, (values, mask, _) = fitted(spec).weights, exported.export(spec), planted(300, 7)
    expected = with_hidden(spec, weights, values, mask)
    # A graph for another shape is passed over.
    other = exported.forward(spec, weights, values, mask, exported.export(replace(CONFORMER, l2=1)))
    np.testing.assert_array_equal(other, expected)
    monkeypatch.setattr("fabnb.networks.inference.with_hidden", None)
    found = exported.forward(spec, weights, values, mask, graph)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_onnx_runtime_runs_alone_and_reports_to_nobody(tmp_path):
    if not (graph := exported.export(CONFORMER)):
        pytest.skip("only TensorFlow's graphs are exported")
    arguments = CONFORMER, fitted(CONFORMER).weights, STOP.values, STOP.mask, graph
    code = (
        "import pickle, sys; from fabnb.networks.exported import forward;"
        "forward(*pickle.load(sys.stdin.buffer)); assert 'keras' not in sys.modules"
    )
    # Its telemetry begins by writing an id for the device under the home folder.
    home = {name: str(tmp_path) for name in ("HOME", "XDG_CACHE_HOME")}
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"} | home
    options = {"env": environment, "cwd": Path(__file__).parents[1], "check": True}
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps(arguments), **options)
    assert not list(tmp_path.iterdir())


def in_fresh_process(name, check, *arguments):
    root = Path(__file__).parents[1]
    environment = os.environ | {"KERAS_BACKEND": name, "JAX_PLATFORMS": "cpu"}
    environment["PYTHONPATH"] = os.pathsep.join([str(root), os.environ.get("PYTHONPATH", "")])
    environment["TRAINED_ON_GPU"] = "1" * ON_GPU
    environment["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # Compiling is most of the time.
    command = [sys.executable, __file__, check.__name__, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]


def check_saved(folder, saved_by):
    for spec in CONFORMER, HN:
        stem = f"{folder}/{spec.architecture}"
        weights, expected = dict(np.load(f"{stem}.npz")), np.load(f"{stem}.npy")
        model = keras.saving.load_model(f"{stem}.keras")
        assert model.spec == spec
        np.testing.assert_allclose(predict(spec, weights, *STOP[:2]), expected, atol=1e-4)
        np.testing.assert_allclose(model.predict(STOP[:2], 80, verbose=0), expected, atol=1e-4)
    assert model.alpha() == 1
    if saved_by == keras.backend.backend() or ON_GPU:
        assert_same_training(HN, fitted(HN).weights, weights)
    else:
        retrained = predict(CONFORMER, fitted(CONFORMER).weights, *STOP[:2])
        np.testing.assert_allclose(retrained, np.load(f"{folder}/conformer.npy"), atol=0.01)
        test_frozen_weights_and_statistics_are_bit_identical()


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_saved_models_reload_and_retrain_in_a_fresh_process(backend, tmp_path):
    pytest.importorskip(backend)
    for spec in CONFORMER, HN:
        stem, weights = tmp_path / spec.architecture, fitted(spec).weights
        np.savez(stem, **weights)
        np.save(stem, predict(spec, weights, *STOP[:2]))
        build(spec, weights).save(f"{stem}.keras")
    in_fresh_process(backend, check_saved, tmp_path, keras.backend.backend())


def check_plain_fit():
    spec = replace(HN, binary=(True,), l2=0.01)
    model = build(spec, program_for(spec).initial_weights(0))
    kernels = [variable.numpy() for variable in model.weights if "kernel" in variable.name]
    assert float(sum(model.losses)) == pytest.approx(0.01 * sum((k**2).sum() for k in kernels))

    alphas, labels = [], 1.0 * (TRAIN.values[:, 0] > 0)
    note = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: alphas.append(float(note.model.alpha()))
    )
    model.compile(keras.optimizers.Adam(0.01), keras.losses.BinaryCrossentropy(from_logits=True))
    history = model.fit(TRAIN.values, labels, epochs=4, verbose=0, callbacks=note).history
    assert alphas == [0.0] + [float(loss <= 0.5) for loss in history["label_loss"][:-1]]
    # The penalty alone keeps the total over the switch.
    assert alphas[-1] == 1 and min(history["loss"][:-1]) > 0.5
    assert isinstance(model.evaluate(TRAIN.values, labels, verbose=0), float)
    model.switch_normalization(0.6)
    assert model.alpha() == 0

    outer = keras.Sequential([keras.Input((4, 1)), model])
    outer.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    outer.fit(TRAIN.values, labels, epochs=2, verbose=0, callbacks=[model.switcher])
    assert model.alpha() == 1


def test_keras_own_fit_switches_the_normalisation_and_penalises_kernels():
    check_plain_fit()


def check_gpu_options():
    """XLA reads GPU options on any device, so a CPU refuses the ones that a GPU would."""
    import jax

    with mock.patch.object(backend, "gpu_name", lambda: "GPU"):
        for one_job in True, False:
            with mock.patch.object(jax, "jit", wraps=jax.jit) as jit:
                assert backend.jit(lambda x: 2 * x, one_job)(3.0) == 6
            assert jit.call_args.kwargs["compiler_options"]["xla_gpu_autotune_level"] == 0
    assert not backend._takes("xla_gpu_option_that_was_dropped", 1)


def check_on_jax():
    check_gpu_options()
    check_plain_fit()


def test_jax_takes_the_gpu_options_and_switches_under_fit():
    pytest.importorskip("jax")
    in_fresh_process("jax", check_on_jax)


def check_together():
    from fabnb.networks import together

    def agree(spec, jobs, schedule):
        runs = [Run(program_for(spec), job, schedule) for job in jobs]
        joint = together.Together(runs).fit(lambda epochs: None)
        for got, alone in zip(joint, train(spec, jobs, schedule), strict=True):
            assert got.history["alpha"] == alone.history["alpha"]
            for key in "loss", "stop_loss":
                np.testing.assert_allclose(got.history[key], alone.history[key], rtol=1e-3)
            outputs = [predict(spec, each.weights, *STOP[:2]) for each in (got, alone)]
            np.testing.assert_allclose(*outputs, atol=5e-3)
        return joint

    start = fitted(HN).weights
    jobs = [
        JOB,
        Job(planted(20, 5), STOP._replace(targets=STOP.targets[::-1]), 1),
        shifted_job(start, frozen=("encoder_0.",), anchor=0.01),
    ]
    # BatchNorm cancels these, so their gradient is only rounding, which Adam would magnify.
    cancelled = tuple(name for name in start if name.endswith(("qkv.bias", "output.bias")))
    held = [replace(job, frozen=job.frozen + cancelled) for job in jobs]
    joint = agree(HN, held, replace(SCHEDULE, epochs=5, patience=1))
    assert len({len(trained.history["loss"]) for trained in joint}) > 1
    assert len({trained.history["alpha"][0] for trained in joint}) > 1
    for name, value in joint[2].weights.items():
        assert not name.startswith("encoder_0.") or value.tobytes() == start[name].tobytes()

    # Too little memory for either table, so both are streamed.
    together.memory_budget = lambda: 8000
    jobs[2] = Job(TRAIN, planted(300, 6), 2)
    assert together.Feed([jobs[2].stop[:2]], [0]).resident is None
    agree(replace(CONFORMER, architecture="autoencoder"), jobs, replace(SCHEDULE, epochs=3))


def test_jobs_trained_together_agree_with_plain_training():
    pytest.importorskip("jax")
    in_fresh_process("jax", check_together)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
