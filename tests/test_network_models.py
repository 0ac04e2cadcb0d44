"""The networks as models of a study: what they save, and what a transfer takes from them."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import fabnb
from fabnb.models.transfer import frozen_for, inherit
from fabnb.networks import backend

RELEASE_NETWORKS = Path(__file__).parent / "stored" / "release_2" / "networks.tar.xz"
SCORE_WITHOUT_KERAS = """
import sys
import fabnb

for folder in sys.argv[1:]:
    fabnb.load(folder).save(folder + "/again")
    for saved in (folder, folder + "/again"):
        assert len(fabnb.load(saved).predict(folder + "/second.csv"))
assert not {"keras", "tensorflow", "onnx"} & set(sys.modules)
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(RELEASE_NETWORKS) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    wafers = pd.DataFrame({"Temp": rng.normal(size=120), "Idle": 1.0, "Flow": rng.normal(size=120)})
    wafers["Tool"] = rng.choice(["A", "B"], 120)
    wafers["Thick"] = wafers["Temp"] + rng.normal(size=120)
    return fabnb.analyse(wafers, targets={"Thick": {}}, split={"folds": 1}).study


@pytest.fixture(scope="module")
def network(study):
    return fabnb.ConFormerModel(options={"epochs": 2, "blocks": 1, "width": 8}).fit(study)


def conformer(**shape):
    return fabnb.keras_model("conformer", binary=[True, False], width=8, heads=2, **shape)


def named(model):
    return {variable.name: variable.numpy() for variable in model.weights}


@pytest.mark.slow
def test_the_releases_networks_score_without_keras(release):
    names = ["hn_transformer", "conformer", "transfer_transfer"]
    command = [sys.executable, "-c", SCORE_WITHOUT_KERAS, *(str(release / name) for name in names)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]


def test_a_source_model_of_the_release_keeps_the_names_of_its_inputs(release):
    path = release / "source" / "conformer.json"
    source = fabnb.ConFormerModel.load(path)
    assert source.inputs == json.loads(path.read_bytes())["model"]["inputs"]
    assert source.encoding.derived and set(source.features) <= {"", *source.seen}


def test_a_saved_network_keeps_its_graph_and_predicts_the_same(network, study, tmp_path):
    network.save(tmp_path / "network.json")
    loaded = fabnb.ConFormerModel.load(tmp_path / "network.json")
    assert loaded.spec == network.spec
    assert backend.IS_JAX or loaded.graph.spec == loaded.spec
    np.testing.assert_array_equal(loaded.predict(study), network.predict(study))


def test_a_network_that_is_fitted_again_to_other_columns_gets_a_new_graph(network, study):
    refitted = network.fit(study.without(["Tool"]))
    assert refitted.spec.features < network.spec.features
    assert backend.IS_JAX or refitted.graph.spec == refitted.spec


def test_a_fitted_network_prints_as_one_line(network):
    assert repr(network) == str(network) == "ConFormerModel()"


def test_a_recipe_says_that_it_is_not_fitted(study):
    with pytest.raises(ValueError, match="has not been fitted"):
        fabnb.ConFormerModel(options={}).predict(study)


def test_inherited_weights_follow_names_and_the_adapter_starts_as_identity():
    steps = ["etch", "rinse"]
    values = np.random.default_rng(0).standard_normal((5, 2, 4), "float32")
    with backend.full_precision():
        source = conformer(tokens=2, features=3, blocks=1)
        target = conformer(tokens=2, features=4, blocks=1, adapter=True)
        described = SimpleNamespace(inputs=["a", "b", "c"], steps=steps)
        start = inherit(described, named(source), ["c", "new", "a", "b"], steps)
        target.set_weights(list((named(target) | start).values()))
        np.testing.assert_allclose(target(values), source(values[..., [2, 3, 0]]), atol=1e-5)


def test_arms_leave_the_right_layers_free():
    names = named(conformer(tokens=6, features=1, blocks=3, adapter=True))

    def free(arm):
        return {name.split(".")[0] for name in names if not name.startswith(frozen_for(arm, 3, 2))}

    assert free("head_only") == {"adapter", "head"}
    assert free("transfer") == {"embedding", "attention", "block_2", "adapter", "head"}
    assert free("full") == free("transfer") | {"block_0", "block_1"}
