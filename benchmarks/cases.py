"""The tables to fit: generated ones, a folder of real ones, and Fashion-MNIST."""

import gzip
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from gputrees.bench.cases import Case, TrainTest, generate, hold_out

_MOST_CLASSES = 50  # a numeric target with more values than this is a regression
_CSV_TARGETS = {"titanic": "survived"}
_LEAKING_COLUMNS = ["alive"]  # Titanic's copy of its label
# oneDAL draws features until enough of them vary in the node. Where most are one-hot, scikit-learn
# and gputrees must draw this many to score as it does.
_MATCHED_MAX_FEATURES = {"covertype": 32}


def generate_weighted() -> TrainTest:
    data = generate(200_000, 28, 2)
    return data._replace(weights=np.random.default_rng(0).lognormal(size=len(data.y)))


def generate_outputs(n_outputs: int, n_classes: int) -> TrainTest:
    """Each output is the same noisy function of other columns."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((62_500, 28), np.float32)
    y = X[:, :n_outputs] * X[:, 1 : n_outputs + 1] + np.sin(2 * X[:, 2 : n_outputs + 2]) + X[:, [3]]
    y += rng.standard_normal(y.shape) / 2
    if n_classes:
        y = np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)
    return TrainTest(X[:50_000], y[:50_000], X[50_000:], y[50_000:])


def generate_sparse(n_rows: int, n_features: int) -> TrainTest:
    """One cell in a hundred is filled."""
    rng = np.random.default_rng(0)
    X = sparse.random_array(
        (n_rows * 5 // 4, n_features), density=0.01, dtype=np.float32, rng=rng
    ).tocsr()
    y = (X @ (rng.standard_normal(n_features) ** 3) > 0).astype(int)
    return TrainTest(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def read_frame(path: Path, text: bool = False) -> TrainTest:
    """The table as it is; with `text`, its categories are plain strings."""
    import pandas as pd

    frame = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
    target = frame.pop(_CSV_TARGETS.get(path.stem, frame.columns[-1]))
    frame = frame.drop(columns=_LEAKING_COLUMNS, errors="ignore")
    for name in frame.columns.difference(frame.select_dtypes(["number", "bool"]).columns):
        frame[name] = frame[name].astype("str" if text else "category")
    numeric = pd.api.types.is_numeric_dtype(target) and target.nunique() > _MOST_CLASSES
    y = target.to_numpy(np.float64) if numeric else pd.factorize(target)[0]
    return hold_out(frame, y)


def read_table(path: Path, keep_missing: bool) -> TrainTest:
    """Categories become codes. Gaps become medians, as oneDAL cannot fit with them."""
    data, arrays = read_frame(path), []
    for frame in (data.X, data.X_test):
        codes = {
            name: frame[name].cat.codes.replace(-1, np.nan)
            for name in frame.select_dtypes("category")
        }
        arrays.append(
            np.ascontiguousarray(frame.assign(**codes).to_numpy(np.float32, na_value=np.nan))
        )
    if not keep_missing:
        medians = np.nanmedian(np.concatenate(arrays), axis=0)
        arrays = [np.where(np.isnan(X), medians, X) for X in arrays]
    return data._replace(X=arrays[0], X_test=arrays[1])


def read_fashion_mnist(folder: Path) -> TrainTest:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    arrays = []
    for part in ("train", "t10k"):
        arrays.append(read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784).astype(np.float32))
        arrays.append(read(f"{part}-labels-idx1-ubyte.gz", 8).astype(np.int64))
    return TrainTest(*arrays)


def cpu_cases(data: Path | None, fashion: Path | None, keep_missing: bool) -> list[Case]:
    cases = [
        Case("generated", partial(generate, 500_000, 28, 2)),
        Case("generated regression", partial(generate, 500_000, 28, 0)),
    ]
    if data:
        paths = sorted([*data.glob("*.parquet"), *data.glob("*.csv")])
        for path in paths:
            load = partial(read_table, path, keep_missing)
            cases.append(Case(path.stem, load, max_features=_MATCHED_MAX_FEATURES.get(path.stem)))
    if fashion:
        cases.append(Case("fashion-mnist", partial(read_fashion_mnist, fashion)))
    return cases


def feature_cases(data: Path | None) -> list[Case]:
    """A case for each feature that takes another path than a plain forest."""
    plain = partial(generate, 200_000, 28, 2)
    cases = [
        Case("weighted", generate_weighted),
        Case("entropy", plain, criterion="entropy"),
        Case("26 classes", partial(generate, 100_000, 28, 26)),
        Case("4 regression outputs", partial(generate_outputs, 4, 0)),
        Case("8 labels", partial(generate_outputs, 8, 2)),
        Case("3 outputs of 5 classes", partial(generate_outputs, 3, 5)),
        Case("sparse", partial(generate_sparse, 30_000, 3000), peers=("lightgbm-forest",)),
        Case("one tree", plain, single_tree=True),
        Case("one regression tree", partial(generate, 200_000, 28, 0), single_tree=True),
    ]
    peers = ("lightgbm-forest", "ydf", "onedal-encoded", "scikit-learn-encoded")
    for name in ("adult", "ames", "flights") if data else ():
        load = partial(read_frame, data / f"{name}.parquet")
        cases.append(Case(f"{name}, categories", load, peers=peers))
        cases.append(Case(f"{name}, raw text", partial(load, text=True), peers=peers[1:]))
    return cases


def boosting_cases(data: Path | None) -> list[Case]:
    """Each table with 31 leaves and with depth 8. Frames compare the libraries' own categories."""
    tables = {
        f"generated {name}": partial(generate, n_rows, 28, n_classes)
        for name, n_rows, n_classes in [
            ("20k", 20_000, 2),
            ("200k regression", 200_000, 0),
            ("2M", 2_000_000, 2),
        ]
    }
    for path in sorted([*data.glob("*.parquet"), *data.glob("*.csv")]) if data else ():
        tables[path.stem] = partial(read_table, path, keep_missing=True)
        if path.stem in ("adult", "ames", "flights"):
            tables[f"{path.stem} frame"] = partial(read_frame, path)
    shapes = {"31 leaves": {"max_leaves": 31}, "depth 8": {"max_depth": 8}}
    return [
        Case(f"{name}, {shape}", load, rounds=100, **limits)
        for name, load in tables.items()
        for shape, limits in shapes.items()
    ]


def gpu_cases(scale: float) -> list[Case]:
    def table(n_rows: int, *shape: int) -> Callable[[], TrainTest]:
        return partial(generate, int(n_rows * scale), *shape)

    n_rounds = max(int(500 * scale**1.5), 2)
    return [
        Case("1M x 28", table(1_000_000, 28, 2)),
        Case("465k x 54, 7 classes, depth 30", table(465_000, 54, 7, 44), max_depth=30),
        Case("1M x 28, depth 12", table(1_000_000, 28, 2), max_depth=12),
        Case("11M x 28", table(11_000_000, 28, 2)),
        Case("100k x 28", table(100_000, 28, 2)),
        Case("boosting 100k x 28", table(100_000, 28, 2), max_depth=10, rounds=n_rounds),
        Case("boosting 1M x 28", table(1_000_000, 28, 2), max_depth=10, rounds=n_rounds),
        Case("boosting 11M x 28", table(11_000_000, 28, 2), max_depth=10, rounds=n_rounds),
    ]
