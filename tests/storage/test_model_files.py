"""`save` and `load`: whole models in, and nothing unsound out."""

import datetime
import decimal
import io
import json
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import gputrees
from gputrees.storage.version import FORMAT
from tests.support.assertions import assert_same_model, outputs_of
from tests.support.datasets import messy_frame, noisy_table
from tests.support.estimators import MODELS, fit_model

pd = pytest.importorskip("pandas")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gputrees"


def reopened(model, path):
    model.save(path)
    return gputrees.load(path)


@pytest.mark.parametrize("name", MODELS)
def test_a_file_holds_what_a_pickle_does(name, path):
    frame, y = messy_frame()
    model, _ = fit_model(name, frame, y)
    loaded = reopened(model, path)
    assert type(loaded) is type(model)
    assert_same_model(loaded, model)
    np.testing.assert_array_equal(outputs_of(loaded, frame), outputs_of(model, frame))
    assert vars(loaded).keys() == vars(pickle.loads(pickle.dumps(model))).keys()
    assert vars(loaded).keys() == vars(model).keys()  # else a private attribute has no field
    for attribute in vars(model).keys() - {"_forest"}:
        np.testing.assert_equal(vars(loaded)[attribute], vars(model)[attribute])


def test_unusual_categories_and_parameters(path):
    n = np.arange(60)
    frame = pd.DataFrame(
        {
            "band": pd.cut(n, 4),
            "day": pd.Categorical(
                pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(n % 3, "D")
            ),
            "time": pd.Categorical([datetime.time(row % 5) for row in n]),
            "price": pd.Categorical([decimal.Decimal(int(row) % 7) / 10 for row in n]),
            "raw": [bytes([row % 2]) for row in n],
        }
    )
    forest = gputrees.RandomForestRegressor(
        30,
        random_state=np.random.RandomState(0),
        oob_score=lambda a, b: 0.5,
        keep_targets=True,
        warm_start=True,
    ).fit(frame, n, sample_weight=n + 1.0 > 0)
    loaded = reopened(reopened(forest, path), path)
    np.testing.assert_array_equal(
        loaded.predict_quantiles(frame, 0.3), forest.predict_quantiles(frame, 0.3)
    )
    with pytest.raises(ValueError, match="holds no code"):
        loaded.set_params(n_estimators=31).fit(frame, n)
    assert len(loaded.set_params(oob_score=False).fit(frame, n)) == 31


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    X, y = noisy_table(50, 2, 0)
    model, _ = fit_model("tree", X, y)
    model.save(path)
    before = path.read_bytes()
    with pytest.raises(TypeError, match="LinearRegression"):
        gputrees.GradientBoostingRegressor(n_estimators=1, init=LinearRegression()).fit(X, y).save(
            path
        )
    monkeypatch.setattr(os, "fsync", lambda descriptor: os.close(-1))
    with pytest.raises(OSError, match="Bad file"):
        fit_model("forest", X, y)[0].save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_cut_or_a_flipped_bit_is_refused_or_harmless(path):
    frame, y = messy_frame(60)
    model, _ = fit_model("booster", frame, y)
    model.save(path)
    whole, rng, n_refused = path.read_bytes(), np.random.default_rng(0), 0
    for position in rng.integers(len(whole), size=300):
        path.write_bytes(whole[:position])
        with pytest.raises(ValueError, match="is not a gputrees model, or is damaged"):
            gputrees.load(path)
        path.write_bytes(
            whole[:position]
            + bytes([whole[position] ^ 1 << rng.integers(8)])
            + whole[position + 1 :]
        )
        try:
            assert_same_model(gputrees.load(path), model)  # the bit was in a date, or the like
        except ValueError:
            n_refused += 1
    assert n_refused > 240


ODD_NUMBERS = [-1, 0, 1, 3, 40, -40, 2**30 + 2, 2**31 - 1, -(2**31)]


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def mutated(members, rng):
    """With one number changed, and checksums that are right."""
    name = rng.choice(["model.json", *members])
    if name == "model.json":
        text = members[name]
        position = rng.choice(
            [position for position, byte in enumerate(text) if chr(byte).isdigit()]
        )
        return members | {
            name: text[:position]
            + rng.choice([b"0", b"2", b"-1", b"99999", b"1.5"])
            + text[position + 1 :]
        }
    array = np.load(io.BytesIO(members[name]))
    field = array.reshape(-1)
    if len(field):
        field[rng.integers(len(field))] = rng.choice(ODD_NUMBERS).astype(field.dtype)
    np.save(buffer := io.BytesIO(), array[:-1] if rng.random() < 0.1 else array)
    return members | {name: buffer.getvalue()}


@pytest.mark.parametrize("name", ["forest", "multiway tree", "multiclass booster", "extra trees"])
def test_an_inconsistent_file_never_reaches_a_kernel(name, path):
    """Run with NUMBA_BOUNDSCHECK=1, any read out of bounds is an IndexError here."""
    frame, y = messy_frame(150)
    options = {"keep_targets": True} if name == "extra trees" else {}
    fit_model(name, frame, y, **options)[0].save(path)
    members, rng, n_refused = members_of(path), np.random.default_rng(0), 0
    for _ in range(150):
        write_members(path, mutated(members, rng))
        try:
            model = gputrees.load(path)
            assert len(model.predict(frame)) == len(model.apply(frame)) == 150
            assert len(gputrees.explain.shap_values(model, frame[:2]).values) == 2
            if options:
                assert len(model.predict_quantiles(frame, 0.5)) == 150
        except (ValueError, TypeError):
            n_refused += 1
    assert 30 < n_refused < 150


def leaves_in_order(splits):
    """By a plain walk; None unless it meets each split once, between the leaves that it parts."""
    leaves, met, stack = [], [], [splits["left"][0]]
    while stack and len(met) + len(stack) <= 3 * len(splits):
        item = stack.pop()
        if isinstance(item, tuple):
            met.append(item[0] == len(leaves))
        elif item < 0:
            leaves.append(~item)
        elif 0 < item < len(splits):
            stack += [splits["right"][item], (item,), splits["left"][item]]
        else:
            return None
    return leaves if not stack and all(met) and len(leaves) == len(splits) else None


def test_links_are_accepted_only_if_they_form_the_tree(path):
    model, _ = fit_model("tree", *noisy_table(30, 2, 0), max_depth=None)
    splits, rng = model._forest.trees.splits, np.random.default_rng(0)
    sound, leaves = splits.copy(), leaves_in_order(splits)
    for _ in range(200):
        splits[:] = sound
        side = splits[rng.choice(["left", "right"])]
        first, second = rng.integers(1, len(splits), size=2)
        side[[first, second]] = side[second], rng.choice([side[first], first, 0, -1, 99])
        model.save(path)
        if leaves_in_order(splits) == leaves:
            assert_same_model(gputrees.load(path), model)
        else:
            with pytest.raises(ValueError, match="inconsistent"):
                gputrees.load(path)


@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
def test_a_deep_forest_takes_half_of_its_memory_in_a_file(kind, path):
    X, y = noisy_table(3000, 8, 2 if kind == "Classifier" else 0)
    forest = getattr(gputrees, f"RandomForest{kind}")(30, max_features=2, random_state=0).fit(X, y)
    assert_same_model(reopened(forest, path), forest)
    assert path.stat().st_size <= 24 * forest.get_n_leaves().sum()


def test_a_negative_weight_is_refused(path):
    model, _ = fit_model("tree", *noisy_table(50, 2, 0))
    model._forest.trees.leaf_values["weight"][0] = -1
    model.save(path)
    with pytest.raises(ValueError, match="tree 0 are inconsistent"):
        gputrees.load(path)


def test_other_files_and_later_formats_are_named(path):
    model, _ = fit_model("tree", *noisy_table(50, 2, 0))
    path.write_bytes(pickle.dumps(model))
    with pytest.raises(ValueError, match="not a gputrees model"):
        gputrees.load(path)
    model.save(path)
    members = members_of(path)
    write_members(path, members | {"model.json": json.dumps({"format": FORMAT + 1})})
    with pytest.raises(ValueError, match=f"format {FORMAT + 1}.* up to {FORMAT}"):
        gputrees.load(path)
    write_members(
        path,
        members
        | {"model.json": members["model.json"].replace(b'"DecisionTreeClassifier"', b'"Popen"')},
    )
    with pytest.raises(ValueError, match="'Popen' is missing"):
        gputrees.load(path)


def test_a_model_loads_and_predicts_where_there_is_no_cupy(device, path):
    X, y = noisy_table(100, 3, 0)
    model, _ = fit_model("extra trees", X, y, device=device)
    model.save(path)
    np.save(path.with_suffix(".npy"), X)
    program = (
        "import sys; sys.modules['cupy'] = None; import gputrees, numpy\n"
        "print(gputrees.load(sys.argv[1]).predict(numpy.load(sys.argv[2])).tolist())"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program, path, path.with_suffix(".npy")]
    )
    assert json.loads(printed) == model.predict(X).tolist()
