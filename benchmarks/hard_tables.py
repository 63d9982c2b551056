"""Generated tables that are hard for binned trees. Each maker returns a frame and its targets."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

Table = tuple[pd.DataFrame, np.ndarray]


def _noise_columns(rng: np.random.Generator, n_rows: int, count: int = 4) -> pd.DataFrame:
    return pd.DataFrame(rng.normal(size=(n_rows, count))).add_prefix("x")


def _as_classes(y: np.ndarray, n_classes: int) -> np.ndarray:
    return y.argsort().argsort() * n_classes // len(y)


def shops(
    rng: np.random.Generator,
    n_shops: int,
    rows_each: int,
    *,
    effect: float = 1.0,
    noise: float = 0.3,
    skewed: bool = False,
    slopes: bool = False,
    n_classes: int = 0,
) -> Table:
    """Each shop has an effect of its own, or with `slopes` a slope of its own."""
    n_rows = n_shops * rows_each
    frequency = 1 / np.arange(1, n_shops + 1) if skewed else np.ones(n_shops)
    shop = rng.permutation(n_shops)[rng.choice(n_shops, n_rows, p=frequency / frequency.sum())]
    X = _noise_columns(rng, n_rows).assign(shop=pd.Categorical(shop))
    shift = effect * rng.normal(size=n_shops)[shop] * (X.x1 if slopes else 1)
    y = (shift + 0.5 * X.x0 + noise * rng.normal(size=n_rows)).to_numpy()
    return X, _as_classes(y, n_classes) if n_classes else y


def shops_in_regions(rng: np.random.Generator) -> Table:
    """The shops differ only as their regions do, so a shop's own mean is noise."""
    shop = rng.permutation(1000)[rng.integers(1000, size=(n_rows := 25_000))]
    region = rng.integers(12, size=1000)[shop]
    X = _noise_columns(rng, n_rows).assign(shop=pd.Categorical(shop), region=pd.Categorical(region))
    return X, rng.normal(size=12)[region] + 0.5 * X.x0.to_numpy() + rng.normal(size=n_rows)


def shops_and_products(rng: np.random.Generator) -> Table:
    """Two columns of many categories, each with its effects."""
    X, y = shops(rng, 400, 100)
    product = rng.integers(3000, size=len(y))
    return X.assign(product=pd.Categorical(product)), y + rng.normal(size=3000)[product]


def departments(rng: np.random.Generator, n_products: int, n_classes: int) -> Table:
    """Each product favors some classes, which have no order."""
    product = rng.integers(n_products, size=(n_rows := 25 * n_products))
    X = _noise_columns(rng, n_rows).assign(product=pd.Categorical(product))
    scores = 2 * rng.normal(size=(n_products, n_classes))[product]
    scores[:, 0] += X.x0
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def days(rng: np.random.Generator, n_days: int, effect: float = 1.0, n_classes: int = 0) -> Table:
    """A number in which each value has an effect of its own."""
    day = rng.integers(n_days, size=(n_rows := 20_000))
    X = _noise_columns(rng, n_rows).round().assign(day=day)
    y = effect * rng.normal(size=n_days)[day] + 0.5 * X.x0.to_numpy()
    y += 0.2 * rng.normal(size=n_rows)
    return X, _as_classes(y, n_classes) if n_classes else y


def timestamps(rng: np.random.Generator) -> Table:
    """A daily cycle over two years."""
    time = rng.uniform(0, 730, n_rows := 30_000)
    X = _noise_columns(rng, n_rows).round().assign(time=time)
    return X, np.sin(2 * np.pi * time) + 0.5 * X.x0.to_numpy() + 0.2 * rng.normal(size=n_rows)


def towns(rng: np.random.Generator, n_towns: int) -> Table:
    """Coordinates in tight clusters, with a pattern that neither shows alone."""
    town = rng.integers(n_towns, size=(n_rows := 40_000))
    north, east = rng.uniform(0, 1000, (2, n_towns))[:, town] + rng.uniform(-1, 1, (2, n_rows))
    X = _noise_columns(rng, n_rows, 2).round().assign(north=north, east=east)
    y = 2 * np.sin(5 * north) * np.sin(5 * east) + 0.5 * X.x0.to_numpy()
    return X, y + 0.2 * rng.normal(size=n_rows)


def claims(rng: np.random.Generator) -> Table:
    """Mostly zero, with a heavy tail."""
    X = _noise_columns(rng, n_rows := 30_000, 8)
    occurs = rng.random(n_rows) < 1 / (1 + np.exp(2.5 - 1.5 * X.x0 - X.x1 * X.x2))
    return X, (occurs * np.exp(0.5 * X.x3 + 0.5 * rng.normal(size=n_rows))).to_numpy()


def rare_class(rng: np.random.Generator) -> Table:
    """One row in a hundred is positive, more often at some merchants."""
    merchant = rng.integers(300, size=(n_rows := 60_000))
    X = _noise_columns(rng, n_rows).assign(merchant=pd.Categorical(merchant))
    log_odds = -5.5 + rng.normal(size=300)[merchant] + X.x0.to_numpy()
    return X, (rng.logistic(size=n_rows) < log_odds).astype(int)


def smooth(rng: np.random.Generator) -> Table:
    """Nothing that 255 bins would miss."""
    X = _noise_columns(rng, n_rows := 20_000, 12)
    return X, (X.x0 + np.sin(3 * X.x1) + X.x2 * X.x3).to_numpy() + 0.5 * rng.normal(size=n_rows)


HARD_TABLES: dict[str, Callable[[np.random.Generator], Table]] = {
    "20 shops x 25": partial(shops, n_shops=20, rows_each=25),
    "100 shops x 12": partial(shops, n_shops=100, rows_each=12),
    "200 shops x 100": partial(shops, n_shops=200, rows_each=100),
    "1,000 shops x 50": partial(shops, n_shops=1000, rows_each=50),
    "5,000 shops x 6": partial(shops, n_shops=5000, rows_each=6),
    "5,000 shops x 40": partial(shops, n_shops=5000, rows_each=40),
    "50,000 shops x 6": partial(shops, n_shops=50_000, rows_each=6),
    "100 shops x 800, noisy": partial(shops, n_shops=100, rows_each=800, effect=0.5, noise=1.0),
    "skewed shops": partial(shops, n_shops=3000, rows_each=10, skewed=True),
    "noisy shops": partial(shops, n_shops=1000, rows_each=20, effect=0.5, noise=1.0),
    "similar shops": partial(shops, n_shops=1000, rows_each=20, effect=0.15, noise=0.1),
    "equal shops": partial(shops, n_shops=1000, rows_each=20, effect=0.0, noise=0.5),
    "shops' slopes": partial(shops, n_shops=500, rows_each=50, slopes=True),
    "shops, 2 classes": partial(shops, n_shops=1000, rows_each=20, n_classes=2),
    "shops in regions": shops_in_regions,
    "shops and products": shops_and_products,
    "departments": partial(departments, n_products=600, n_classes=6),
    "1,500 days": partial(days, n_days=1500),
    "similar days": partial(days, n_days=1500, effect=0.15),
    "400 days": partial(days, n_days=400),
    "days, 3 classes": partial(days, n_days=1500, n_classes=3),
    "similar days, 2 classes": partial(days, n_days=1500, effect=0.2, n_classes=2),
    "timestamps": timestamps,
    "30 towns": partial(towns, n_towns=30),
    "200 towns": partial(towns, n_towns=200),
    "claims": claims,
    "rare class": rare_class,
    "smooth": smooth,
}
