"""The architectures, as Keras models."""

import keras
import numpy as np
import pytest

import fabnb
from fabnb.networks import backend
from fabnb.networks.architectures.catalog import build
from fabnb.networks.layers.attention import Attention, attention_bias, local_and_strided
from fabnb.networks.layers.base import built
from fabnb.networks.layers.context import TokenContext
from fabnb.networks.layers.convolution import Convolution, ConvolutionBlock
from fabnb.networks.layers.dense import Dense
from fabnb.networks.layers.embeddings import FeatureEmbedding, StepEmbedding
from fabnb.networks.layers.normalization import BatchNorm, HybridNorm, LayerNorm
from fabnb.networks.layers.transformer_blocks import AttentionSublayer, DecoderBlock, EncoderBlock
from fabnb.networks.spec import Architecture, Spec


@pytest.fixture(autouse=True)
def full_precision():
    """These tests compare with NumPy, and a GPU's usual matrix products keep three digits."""
    with backend.full_precision():
        yield


@pytest.fixture
def rng():
    keras.utils.set_random_seed(0)
    return np.random.default_rng(0)


def normal(rng, *shape):
    return rng.standard_normal(shape, "float32")


def small(architecture, **changes):
    sizes = {"tokens": 6, "features": 1, "binary": (True, False), "width": 8, "blocks": 1}
    return Spec(architecture, **sizes | {"heads": 2, "top_k": 2, "dropout": 0.0} | changes)


def named(model):
    return {variable.name: variable.numpy() for variable in model.weights}


def softmax(scores):
    exponentials = np.exp(scores - scores.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


# Each layer's arguments, for three tokens, and the inputs that it is called on.
LAYERS = [
    (Dense, {"units": 8}, ["x"]),
    (LayerNorm, {}, ["x", "context"]),
    (BatchNorm, {}, ["x", "context"]),
    (HybridNorm, {}, ["x", "context"]),
    (StepEmbedding, {"width": 8}, ["values", "context"]),
    (FeatureEmbedding, {"width": 8}, ["values", "context"]),
    (Convolution, {"tokens": 3}, ["x"]),
    (ConvolutionBlock, {"tokens": 3}, ["x", "context"]),
    (Attention, {"heads": 2, "queries": 3, "keys": 3, "top_k": 2}, ["x", "bias"]),
    (AttentionSublayer, {"heads": 2, "queries": 3, "keys": 3}, ["x", "bias", "context"]),
    (EncoderBlock, {"heads": 2, "tokens": 3, "normalization": "hybrid"}, ["x", "bias", "context"]),
    (
        DecoderBlock,
        {"heads": 2, "tokens": 3, "memory_tokens": 3, "top_k": 2},
        ["x", "bias", "memory", "context"],
    ),
]


@pytest.mark.parametrize(
    ("kind", "arguments", "needs"), LAYERS, ids=[case[0].__name__ for case in LAYERS]
)
def test_a_layer_builds_on_its_first_call_and_is_remade_from_its_config(
    kind, arguments, needs, rng
):
    mask = keras.ops.ones((5, 3))
    available = {
        "values": normal(rng, 5, 3, 2),
        "x": normal(rng, 15, 8),
        "memory": normal(rng, 15, 8),
        "bias": attention_bias(mask),
    }
    tensors = [keras.ops.convert_to_tensor(available[name]) for name in needs if name in available]
    context = {"context": TokenContext(mask, alpha=0.5)} if "context" in needs else {}
    layer = kind(**arguments, name="layer")
    assert not layer.weights
    expected = layer(*tensors, **context)
    assert expected.shape == (15, 8)
    names = [weight.name for weight in layer.weights]
    assert len(set(names)) == len(names) and all(name.startswith("layer.") for name in names)

    remade = kind.from_config(layer.get_config())
    remade(*tensors, **context)
    remade.set_weights(layer.get_weights())
    np.testing.assert_array_equal(remade(*tensors, **context), expected)


@pytest.mark.parametrize("architecture", Architecture)
def test_masked_tokens_change_neither_outputs_nor_statistics(architecture, rng):
    spec = small(architecture, features=2)
    values, mask = normal(rng, 9, 6, 2), rng.random((9, 6)) > 0.4
    mask[0] = False
    garbled = np.where(mask[..., None], values, 1e6).astype("float32")
    first = build(spec)
    second = build(spec, named(first))
    for training in True, False:
        expected = np.asarray(first((values, mask), training=training))
        assert expected.shape == (9, 2) and np.isfinite(expected).all() and expected.std(0).all()
        np.testing.assert_array_equal(second((garbled, mask), training=training), expected)
    np.testing.assert_equal(named(second), named(first))


@pytest.mark.parametrize("tokens", [4, 9])
def test_padding_with_further_steps_changes_nothing(tokens, rng):
    short = build(small("conformer", tokens=3, features=5))
    weights = named(short)
    weights["embedding.steps"] = np.pad(weights["embedding.steps"], ((0, tokens - 3), (0, 0)))
    long = build(small("conformer", tokens=tokens, features=5), weights)
    values, mask = normal(rng, 7, tokens, 5), np.tile(np.arange(tokens) < 3, (7, 1))
    expected = short((values[:, :3], mask[:, :3]), training=True)
    np.testing.assert_allclose(long((values, mask), training=True), expected, atol=1e-5)


@pytest.mark.parametrize("tokens", [1, 4, 9])
def test_convolution_mixes_each_step_with_its_neighbours(tokens, rng):
    layer = built(Convolution(tokens), 3)
    x = normal(rng, 2, tokens, 3)
    padded = np.pad(x, ((0, 0), (1, 1), (0, 0)))
    expected = np.concatenate([padded[:, :-2], x, padded[:, 2:]], 2) @ layer.kernel.numpy()
    np.testing.assert_allclose(layer(x.reshape(-1, 3)), expected.reshape(-1, 3), atol=1e-5)


@pytest.mark.parametrize("tokens", [3, 8])
def test_dense_attention_is_scaled_dot_product_attention(tokens, rng):
    layer = built(Attention(heads=2, queries=tokens, keys=tokens), 8)
    x = normal(rng, 5, tokens, 8)
    query, key, value = (
        (x @ layer.project.kernel.numpy()).reshape(5, tokens, 3, 2, 4).transpose(2, 0, 3, 1, 4)
    )
    mixed = softmax(query @ key.swapaxes(2, 3) / 2) @ value
    expected = mixed.swapaxes(1, 2).reshape(-1, 8) @ layer.merge.kernel.numpy()
    flat, bias = x.reshape(-1, 8), attention_bias(np.ones((5, tokens), "float32"))
    np.testing.assert_allclose(layer(flat, bias), expected, atol=1e-5)
    np.testing.assert_allclose(layer(flat, bias, memory=flat), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("architecture", "top_k", "attended"),
    [
        ("hn_transformer", 3, 3),
        ("sparse_transformer", 3, 3),
        ("sparse_transformer", 9, 9),
        ("sparse_transformer", 12, 11),
        ("transformer", 3, 11),
    ],
)
def test_each_token_attends_to_its_top_k_present_tokens(architecture, top_k, attended, rng):
    layer = build(small(architecture, tokens=12, top_k=top_k)).encoder[0].attend.attention
    query, key, _ = layer.projections(keras.ops.convert_to_tensor(normal(rng, 4 * 12, 8)))
    bias = attention_bias(np.tile(np.arange(12) != 5, (4, 1)).astype("float32"))
    shares = np.asarray(layer.shares(query, key, bias))
    layer.top_k = None
    dense = np.asarray(layer.shares(query, key, bias))
    np.testing.assert_array_equal(shares > 0, dense >= np.sort(dense)[..., -attended, None])
    assert ((shares > 0).sum(-1) == attended).all() and not shares[..., 5].any()


def test_ordered_tokens_attend_locally_and_by_stride(rng, monkeypatch):
    model = build(small("sparse_transformer", tokens=9, ordered=True))
    layer, seen = model.encoder[0].attend.attention, []
    original = layer.shares
    monkeypatch.setattr(layer, "shares", lambda *a: seen.append(original(*a)) or seen[-1])
    model((normal(rng, 1, 9, 1), np.ones((1, 9))))
    attended = np.asarray(seen[0])[0, 0] > 0
    np.testing.assert_array_equal(attended, local_and_strided(9))
    assert list(np.flatnonzero(attended[4])) == [1, 3, 4, 5, 7]


def test_batch_norm_matches_keras_on_the_present_tokens(rng):
    x, present = 3 + 2 * normal(rng, 20, 4), np.arange(20) % 3 > 0
    ours, theirs = BatchNorm(), keras.layers.BatchNormalization(momentum=0.9)
    for training in True, False:
        got = np.asarray(
            ours(x, context=TokenContext(present.astype("float32"), training=training))
        )
        np.testing.assert_allclose(got[present], theirs(x[present], training=training), atol=1e-4)


@pytest.mark.parametrize("alpha", [0.0, 0.3, 1.0])
def test_hybrid_norm_blends_batch_and_layer_norm(alpha, rng):
    x = 3 + normal(rng, 20, 4)
    by_batch = keras.layers.BatchNormalization()(x, training=True)
    expected = alpha * by_batch + (1 - alpha) * keras.layers.LayerNormalization()(x)
    context = TokenContext(np.ones((20, 1), "float32"), training=True, alpha=alpha)
    np.testing.assert_allclose(HybridNorm()(x, context=context), expected, atol=1e-4)


def test_cross_network_is_a_polynomial_of_one_degree_more_per_layer(rng):
    model, scales = build(small("dcn")), np.linspace(-2, 2, 9, dtype="float32")
    values = keras.ops.convert_to_tensor(scales[:, None, None] * normal(rng, 1, 6, 1))
    crossed = np.asarray(model.summarise(values, TokenContext(keras.ops.ones((9, 6)))))[:, :6]
    misfit = [np.polyfit(scales, crossed, degree, full=True)[1].sum() for degree in (2, 3)]
    assert len(model.cross) == 2 and misfit[0] > 0.01 and misfit[1] < 1e-6


def test_xlnet_guesses_a_token_from_earlier_tokens_only(rng):
    model, values = build(small("xlnet", blocks=2)), normal(rng, 1, 6, 1)
    order = np.array([[3, 0, 5, 1, 4, 2]], "float32")

    def guess(values):
        context = TokenContext(keras.ops.ones((1, 6)))
        return np.asarray(model.guess(keras.ops.convert_to_tensor(values), context, order))[0, :, 0]

    for token in range(6):
        moved = values.copy()
        moved[0, token] += 1
        np.testing.assert_array_equal(guess(moved) != guess(values), order[0] > order[0, token])


@pytest.mark.slow
def test_keras_own_fit_trains_a_network(rng):
    model = build(small("conformer", binary=(False,), dropout=0.1))
    values = normal(rng, 64, 6, 1)
    model.compile(keras.optimizers.Adam(0.02), "mse")
    fitted = model.fit((values, np.ones((64, 6))), values.mean(1), epochs=15, verbose=0)
    assert fitted.history["loss"][-1] < fitted.history["loss"][0] / 2


@pytest.mark.parametrize("change", [{"heads": 3}, {"normalization": "group"}, {"tokens": 0}])
def test_a_bad_spec_names_its_field(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        small("conformer", **change)


def test_an_unknown_architecture_is_named():
    with pytest.raises(ValueError, match="`architecture` must be in .* got 'lstm'"):
        fabnb.keras_model("lstm", tokens=6, features=1, binary=[True])


def test_a_table_is_refused_with_the_shape_that_it_needs(rng):
    with pytest.raises(ValueError, match=r"shapes \(n, 6, 1\)"):
        build(small("conformer"))(normal(rng, 5, 6))
