"""On every input that its source takes, an imported model gives the same predictions or refuses."""

import contextlib
import os

import numpy as np
import pytest
from scipy import sparse
from sklearn import ensemble

import gputrees

modules = ("treelite", "xgboost", "lightgbm", "pandas", "polars", "pyarrow")
_, xgboost, lightgbm, pd, pl, pa = map(pytest.importorskip, modules)
pytestmark = pytest.mark.filterwarnings("ignore")
N_ROWS = 300
N_SEEDS = int(os.environ.get("GPUTREES_IMPORT_SEEDS", 12))


def random_column(rng):
    """And a number for each row that the target can follow."""
    count = rng.choice([2, 3, 8, 12])
    codes = rng.integers(count, size=N_ROWS)
    labels = [
        np.arange(count),
        np.arange(count) + 1,
        rng.permutation(count) * 10,
        np.arange(count) / 10 + 0.1,
        np.array([f"label {n}" for n in rng.permutation(count)]),
    ][rng.integers(5)]
    with_gaps = np.where(rng.random(N_ROWS) < rng.choice([0, 0.1]), -1, codes)
    column = [
        pd.Categorical.from_codes(with_gaps, labels),
        pd.Categorical.from_codes(with_gaps, labels),
        pd.Categorical.from_codes(with_gaps, labels, ordered=True),
        codes,
        codes + 0.5,
        1_700_000_000 + codes * 37,
        np.where(with_gaps < 0, np.nan, codes + rng.normal(size=N_ROWS)),
    ][rng.integers(7)]
    return column, rng.normal(size=count)[codes]


def codes_of(frame):
    columns = (
        c.cat.codes.replace(-1, np.nan) if c.dtype == "category" else c for _, c in frame.items()
    )
    return np.column_stack(list(columns)).astype(float)


def fitted_source(library, rng):
    """On a random frame or its codes, with a random choice of categorical features."""
    columns, effects = zip(*(random_column(rng) for _ in range(rng.integers(1, 5))), strict=True)
    names = [[f"c{j}", f"the c{j}", j] for j in range(len(columns))]
    style = rng.integers(2 if library == "sklearn" else 3)
    frame, y = (
        pd.DataFrame({n[style]: c for n, c in zip(names, columns, strict=True)}),
        sum(effects),
    )
    codes = codes_of(frame)
    could_be_codes = (np.nanmin(codes, axis=0) >= 0) & (np.nanmax(codes, axis=0) < 99)
    chosen = np.flatnonzero(could_be_codes & (rng.random(len(columns)) < 0.6)).tolist()
    X = frame if rng.random() < 0.7 else codes
    if library == "lightgbm":
        source = lightgbm.LGBMRegressor(n_estimators=4, min_data_per_group=5, verbose=-1, n_jobs=1)
        return source.fit(X, y, categorical_feature=[chosen, "auto"][rng.integers(2)]), frame
    if library == "xgboost":
        source = xgboost.XGBRegressor(
            n_estimators=4, max_depth=4, enable_categorical=True, n_jobs=1
        )
        if X is codes:
            source.set_params(feature_types=["qc"[j in chosen] for j in range(len(columns))])
        return source.fit(X, y), frame
    if rng.random() < 0.3:
        return ensemble.RandomForestRegressor(2, random_state=0).fit(X, y), frame
    source = ensemble.HistGradientBoostingRegressor(max_iter=4)
    return source.set_params(
        categorical_features=chosen or None if X is codes else "from_dtype"
    ).fit(X, y), frame


def inputs_like(frame, rng):
    """By name, functions that make the same rows in other forms, and odd ones."""
    codes, categorical = codes_of(frame), list(frame.select_dtypes("category"))
    whole, odd = np.nan_to_num(codes), codes.copy()
    is_odd = rng.random(odd.shape) < 0.3
    odd[is_odd] = rng.choice(
        [-3, -1, -0.5, 0.999999999, 1.5, 12, 64, 1e4, 2.0**24, 3e9], is_odd.sum()
    )

    def with_categorical(change):
        changed = frame.copy()
        for name in categorical:
            changed[name] = change(frame[name])
        return changed

    def with_unseen(column):
        categories = column.cat.categories
        return column.cat.rename_categories(
            {categories[0]: categories[-1] + categories.max() + categories.max()}
        )

    return {
        "frame": lambda: frame,
        "one row": lambda: frame.iloc[:1],
        "columns reversed": lambda: frame.iloc[:, ::-1],
        "categories reversed": lambda: with_categorical(
            lambda c: c.cat.reorder_categories(c.cat.categories[::-1])
        ),
        "fewer categories": lambda: with_categorical(
            lambda c: c.cat.remove_categories(c.cat.categories[0])
        ),
        "unseen category": lambda: with_categorical(with_unseen),
        "labels": lambda: with_categorical(np.asarray),
        "all categorical": lambda: frame.astype("category"),
        "frame of codes": lambda: pd.DataFrame(codes, columns=frame.columns),
        "polars": lambda: pl.from_pandas(frame.rename(columns=str)),
        "polars codes": lambda: pl.DataFrame(codes, list(map(str, frame.columns)), orient="row"),
        # Arrow gives NumPy, and so scikit-learn, some category in place of a null one.
        "arrow": lambda: pa.Table.from_pandas(frame.dropna(subset=categorical)),
        "codes": lambda: codes,
        "float32": lambda: codes.astype(np.float32),
        "int64": lambda: whole.astype(np.int64),
        "list": lambda: whole.astype(np.int64).tolist(),
        "objects": lambda: codes.astype(object),
        "odd codes": lambda: odd,
        "sparse": lambda: sparse.csr_matrix(whole),
    }


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "sklearn"])
def test_an_import_agrees_with_its_source_or_refuses(library):
    n_compared = 0
    for seed in range(N_SEEDS):
        rng, source = np.random.default_rng(seed), None
        with contextlib.suppress(ValueError, TypeError):  # as XGBoost does for fractional labels
            source, frame = fitted_source(library, rng)
        if source is None:
            continue
        model, always_taken = gputrees.import_model(source), set()
        if library != "sklearn":  # which takes even numbers where it was fitted on text
            always_taken = {"codes", "int64", "list"}
            always_taken |= {"frame"} if hasattr(model, "feature_names_in_") else set()
        for name, make in inputs_like(frame, rng).items():
            try:
                expected = source.predict(X := make())
            except Exception:  # each library has its own kinds
                continue
            try:
                found = model.predict(X)
            except (ValueError, TypeError, NotImplementedError):
                assert name not in always_taken, f"seed {seed}: {name}"
                continue
            np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=f"seed {seed}: {name}")
            n_compared += 1
    assert n_compared > 5 * N_SEEDS
