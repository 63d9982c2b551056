"""The tables to fit: generated ones, a folder of real ones, and Fashion-MNIST."""

import gzip
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

_MOST_CLASSES = 50  # a numeric target with more values than this is a regression
_CSV_TARGETS = {"titanic": "survived"}
_LEAKING_COLUMNS = ["alive"]  # Titanic's copy of its label


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


class Case(NamedTuple):
    name: str
    load: Callable[[], Split]
    max_depth: int | None = None


def is_regression(y: np.ndarray) -> bool:
    return y.dtype.kind == "f"


def generate(n_rows: int, n_features: int, n_classes: int, n_flags: int = 0) -> Split:
    """A noisy target with interactions; the last `n_flags` columns are one one-hot code."""
    rng = np.random.default_rng(0)
    total = n_rows + min(n_rows // 4, 100_000)
    X = rng.standard_normal((total, n_features), np.float32)
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] - X[:, 4] ** 2 / 2
    y += X[:, 5:10] @ np.float32([0.5, -0.4, 0.3, -0.2, 0.1]) + rng.standard_normal(
        total, np.float32
    )
    if n_flags:
        level = rng.integers(n_flags, size=total)
        X[:, -n_flags:] = level[:, None] == np.arange(n_flags)
        y += rng.standard_normal(n_flags, np.float32)[level]
    if n_classes:
        y = np.searchsorted(np.quantile(y[:100_000], np.arange(1, n_classes) / n_classes), y)
    return Split(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def read_table(path: Path, keep_missing: bool) -> Split:
    """Categories become codes. Gaps become medians, as oneDAL cannot fit with them."""
    import pandas as pd

    frame = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
    target = frame.pop(_CSV_TARGETS.get(path.stem, frame.columns[-1]))
    frame = frame.drop(columns=_LEAKING_COLUMNS, errors="ignore")
    for name in frame.columns.difference(frame.select_dtypes(["number", "bool"]).columns):
        frame[name] = frame[name].astype("category").cat.codes.replace(-1, np.nan)
    X = frame.to_numpy(np.float32, na_value=np.nan)
    if not keep_missing:
        X = np.where(np.isnan(X), np.nanmedian(X, axis=0), X)
    numeric = pd.api.types.is_numeric_dtype(target) and target.nunique() > _MOST_CLASSES
    y = target.to_numpy(np.float64) if numeric else pd.factorize(target)[0]
    train, test = np.split(np.random.default_rng(0).permutation(len(X)), [len(X) * 4 // 5])
    return Split(X[train], y[train], X[test], y[test])


def read_fashion_mnist(folder: Path) -> Split:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    arrays = []
    for part in ("train", "t10k"):
        arrays.append(read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784).astype(np.float32))
        arrays.append(read(f"{part}-labels-idx1-ubyte.gz", 8).astype(np.int64))
    return Split(*arrays)


def cpu_cases(data: Path | None, fashion: Path | None, keep_missing: bool) -> list[Case]:
    cases = [
        Case("generated", partial(generate, 500_000, 28, 2)),
        Case("generated regression", partial(generate, 500_000, 28, 0)),
    ]
    if data:
        paths = sorted([*data.glob("*.parquet"), *data.glob("*.csv")])
        cases += [Case(path.stem, partial(read_table, path, keep_missing)) for path in paths]
    if fashion:
        cases.append(Case("fashion-mnist", partial(read_fashion_mnist, fashion)))
    return cases


def gpu_cases(scale: float) -> list[Case]:
    def table(n_rows: int, *shape: int) -> Callable[[], Split]:
        return partial(generate, int(n_rows * scale), *shape)

    return [
        Case("1M x 28", table(1_000_000, 28, 2)),
        Case("465k x 54, 7 classes, depth 30", table(465_000, 54, 7, 44), max_depth=30),
        Case("1M x 28, depth 12", table(1_000_000, 28, 2), max_depth=12),
        Case("11M x 28", table(11_000_000, 28, 2)),
    ]
