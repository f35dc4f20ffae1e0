import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from adgrove import AdgroveError, Policy
from adgrove.models import MODELS
from adgrove.simulation.campaign import Campaign

CAMPAIGN = Campaign(offers=2, variables=12, click_rate=0.2)
LOG = CAMPAIGN.log(3000)
CONTEXTS = LOG.drop("offer", "click")


def teach(policy, rows=slice(None)):
    policy.learn(CONTEXTS[rows], LOG["offer"][rows], LOG["click"][rows])
    return policy


def members(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(contents):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def saved():
    return teach(Policy(CAMPAIGN.offer_names)).to_bytes()


@pytest.mark.parametrize("model", MODELS)
def test_a_seeded_policy_resumes_its_draws(model, tmp_path):
    policy = teach(Policy(CAMPAIGN.offer_names, model, "epsilon", seed=3, epsilon=0.5))
    policy.choose(CONTEXTS)
    policy.save(tmp_path / "model")
    loaded = Policy.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(CONTEXTS), policy.predict(CONTEXTS))
    assert (loaded.choose(CONTEXTS).offer == policy.choose(CONTEXTS).offer).all()


def test_an_unseeded_policy_draws_afresh_on_each_load():
    data = Policy(["a", "b"]).to_bytes()
    first, second = (Policy.from_bytes(data).choose([{}] * 100).offer for _ in range(2))
    assert (first != second).any()


def test_rows_are_saved_only_on_request(saved):
    assert not any(name.endswith(".parquet") for name in members(saved))
    with pytest.raises(AdgroveError, match="saved without its rows"):
        teach(Policy.from_bytes(saved))
    policy = teach(Policy(CAMPAIGN.offer_names, seed=0), slice(2000))
    loaded = teach(Policy.from_bytes(policy.to_bytes(include_rows=True)), slice(2000, None))
    assert loaded.to_bytes(True) == teach(policy, slice(2000, None)).to_bytes(True)


def test_values_that_one_visitor_has_are_not_saved():
    policy = Policy(["a"])
    contexts = [{"email": "ann@example.org"}] + [{"email": "none"}, {"email": "hidden"}] * 30
    policy.learn(contexts, ["a"] * 61, [1] + [0, 1] * 30)
    assert b"hidden" in members(policy.to_bytes())["model.json"]
    assert not any(b"ann@" in content for content in members(policy.to_bytes()).values())


def test_damaged_files_get_one_clear_error(saved):
    rng = np.random.default_rng(0)
    damaged = [b"", b"offer,click\n", saved[: len(saved) // 2], zipped({"model.json": "[]"})]
    for place in rng.integers(len(saved) // 10, len(saved) // 2, 5):
        damaged.append(saved[:place] + b"\xff" * 200 + saved[place + 200 :])
    for data in damaged:
        with pytest.raises(AdgroveError, match="is damaged or is not an adgrove model file"):
            Policy.from_bytes(data)


@pytest.mark.parametrize("is_catalog", [False, True])
def test_arrays_that_do_not_fit_are_refused(saved, is_catalog):
    if is_catalog:
        saved = Policy.load(Path(__file__).parent / "formats/model-3.zip").to_bytes()
    contents = members(saved)
    for name in contents.keys() - {"model.json"}:
        array = np.load(io.BytesIO(contents[name]))
        for altered in (array.astype(np.float16), array[None], array[:-1] if len(array) else 0):
            np.save(buffer := io.BytesIO(), altered)
            with pytest.raises(AdgroveError, match="damaged"):
                Policy.from_bytes(zipped(contents | {name: buffer.getvalue()}))


def test_a_newer_format_is_named(saved):
    newer = json.loads(members(saved)["model.json"]) | {"version": 4}
    with pytest.raises(AdgroveError, match="format 4, which is newer"):
        Policy.from_bytes(zipped({"model.json": json.dumps(newer)}))


def test_a_failed_save_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(AdgroveError, match="Cannot write"):
        Policy(["a"]).save(tmp_path / "taken")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_format_1_still_opens_whole():
    """The file holds every part of a model and its rows. Never write it again."""
    folder = Path(__file__).parent / "formats"
    known = json.loads((folder / "model-1.json").read_text())
    policy = Policy.load(folder / "model-1.zip")
    np.testing.assert_allclose(policy.predict(known["contexts"]), known["predictions"], rtol=1e-4)
    assert policy.choose(known["contexts"]).offer.tolist() == known["choices"]
    policy.learn(known["contexts"] * 10, known["choices"] * 10, [0] * 10 * len(known["choices"]))
    assert policy.model.rates.rows.sum() == known["rows"] + 10 * len(known["choices"])


def test_format_3_still_opens_whole():
    """The file holds a catalog's model, with values, exposures and rows. Never write it again."""
    folder = Path(__file__).parent / "formats"
    known = json.loads((folder / "model-3.json").read_text())
    policy, contexts = Policy.load(folder / "model-3.zip"), known["contexts"]
    np.testing.assert_allclose(policy.predict(contexts)[:, -4:], known["predictions"], rtol=1e-4)
    chances = policy.probabilities(contexts, known["candidates"])[:, -4:]
    np.testing.assert_allclose(chances, known["probabilities"], atol=1e-3)
    policy.learn(contexts * 50, known["candidates"][:1] * 200, [1, 0, 0, 0, 0] * 40)
    assert policy.model.rates.rows.sum() == known["rows"] + 200
