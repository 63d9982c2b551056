"""Tweedie and Poisson boosting with exposures, and ranking, beside the libraries that have them.

A Parquet table of claims has the columns `exposure`, `claims` and `amount`. One of rankings has
`qid` and `relevance`. The other columns are features. Without a folder, the tables are generated.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import mean_tweedie_deviance, ndcg_score

import gputrees
from benchmarks.timing import duration, print_header, print_row
from gputrees.bench.cases import generate
from gputrees.kernels.host.threads import thread_count

_ROUNDS = 100
_CLAIM_RATE, _CLAIM_DEPTH = 0.05, 4  # claims are mostly noise, which the defaults would fit
_POWERS = {"amount": 1.5, "claims": 1}


class Rows(NamedTuple):
    X: Any
    y: np.ndarray
    extra: np.ndarray  # the offsets, or the queries, which are in rising order

    def take(self, chosen):
        return Rows(self.X[chosen], self.y[chosen], self.extra[chosen])


def categorical_names(X):
    return list(X.select_dtypes("category")) if isinstance(X, pd.DataFrame) else None


def fit_claims(library, rows, power, n_jobs):
    """Returns a function of other rows. The peers get the best constant as part of the offset."""
    X, y, offset = rows
    if library == "gputrees":
        model = gputrees.HistGradientBoostingRegressor(
            "tweedie", power=power, learning_rate=_CLAIM_RATE, max_iter=_ROUNDS, n_jobs=n_jobs
        ).set_params(max_depth=_CLAIM_DEPTH, l2_regularization=1, early_stopping=False)
        model.fit(X, y, offset=offset)
        return lambda new: model.predict(new.X, offset=new.extra)
    module = __import__(library)
    start = np.log(np.average(y / np.exp(offset), weights=np.exp((2 - power) * offset)))
    common = {"n_estimators": _ROUNDS, "learning_rate": _CLAIM_RATE, "reg_lambda": 1}
    common["max_depth"] = _CLAIM_DEPTH
    tweedie = {"tweedie_variance_power": power}  # their "poisson" would also halve each step
    if library == "lightgbm":
        model = module.LGBMRegressor(n_jobs=n_jobs, verbose=-1, **common)
        model.set_params(objective="tweedie", **tweedie)
        model.fit(X, y, init_score=offset + start)
        return lambda new: model.predict(new.X) * np.exp(new.extra + start)
    if library == "xgboost":
        model = module.XGBRegressor(enable_categorical=True, n_jobs=n_jobs, **common)
        model.set_params(objective="reg:tweedie", **tweedie)
        model.fit(X, y, base_margin=offset + start)
        return lambda new: model.predict(new.X, base_margin=new.extra + start)
    loss = f"Tweedie:variance_power={power}" if power > 1 else "Poisson"
    model = module.CatBoostRegressor(loss_function=loss, **common, **_catboost(n_jobs))
    model.fit(module.Pool(X, y, cat_features=categorical_names(X), baseline=offset + start))
    return lambda new: model.predict(new.X, "Exponent") * np.exp(new.extra + start)


def fit_ranking(library, rows, n_jobs):
    """Returns a function of other rows. Trees have about 31 leaves, and the rate is 0.1."""
    (X, y, qid), module = rows, __import__(library)
    common = {"n_estimators": _ROUNDS, "learning_rate": 0.1}
    if library == "gputrees":
        model = module.HistGradientBoostingRanker(early_stopping=False, n_jobs=n_jobs)
        model.fit(X, y, qid=qid)
    elif library == "lightgbm":
        model = module.LGBMRanker(n_jobs=n_jobs, verbose=-1, **common)
        model.fit(X, y, group=np.unique_counts(qid).counts)
    elif library == "xgboost":
        model = module.XGBRanker(enable_categorical=True, n_jobs=n_jobs, **common)
        model.set_params(grow_policy="lossguide", max_leaves=31, max_depth=0).fit(X, y, qid=qid)
    else:
        model = module.CatBoostRanker(depth=5, **common, **_catboost(n_jobs))
        model.fit(X, y, group_id=qid, cat_features=categorical_names(X))
    return lambda new: model.predict(new.X)


def _catboost(n_jobs):
    return {"thread_count": n_jobs, "verbose": False, "allow_writing_files": False}


def deviances(rows, predicted, power):
    """The deviances of 50 parts of the rows."""
    parts = (slice(part, None, 50) for part in range(50))
    return [mean_tweedie_deviance(rows.y[some], predicted[some], power=power) for some in parts]


def ndcgs(rows, predicted):
    """NDCG@10 of each query that has a relevant row and another, by scikit-learn."""
    starts = np.flatnonzero(np.diff(rows.extra)) + 1
    queries = zip(np.split(2.0**rows.y - 1, starts), np.split(predicted, starts), strict=True)
    return [ndcg_score([y], [of_query], k=10) for y, of_query in queries if len(y) > 1 and y.any()]


def compare(name, rows, groups, fit, measure, options):
    """Each library's mean fit time, its held-out score, and our score's distance from it."""
    fold_of_row = np.random.default_rng(0).integers(5, size=groups.max() + 1)[groups]
    n_folds = 5 if len(rows.y) < 20_000 else options.folds
    times, scores = ({library: [] for library in options.libraries} for _ in range(2))
    fit("gputrees", rows.take(fold_of_row != 0), n_jobs=options.threads)  # to load its kernels
    clock = time.process_time if options.threads == 1 else time.perf_counter
    for fold in range(n_folds):
        training, held = rows.take(fold_of_row != fold), rows.take(fold_of_row == fold)
        for library in options.libraries:
            start = clock()
            predict = fit(library, training, n_jobs=options.threads)
            times[library].append(clock() - start)
            scores[library] += measure(held, predict(held))
    for library in options.libraries:
        seconds, ours = np.median(times[library]), np.median(times["gputrees"])
        gaps = np.subtract(scores["gputrees"], scores[library]) * 100 / np.mean(scores[library])
        gap = f"{gaps.mean():+.2f}% ± {gaps.std() / len(gaps) ** 0.5:.2f}"
        against = ("", "") if library == "gputrees" else (f"{seconds / ours:.1f}x", gap)
        print_row(name, library, duration(seconds), f"{np.mean(scores[library]):.5g}", *against)


def generated_claims(n_rows):
    rng, (X, signal, *_) = np.random.default_rng(0), generate(n_rows, 12, 0)
    exposure = rng.uniform(0.01, 1, n_rows)
    claims = rng.poisson(0.2 * exposure * np.exp(signal.clip(-4, 4) / 3))
    table = pd.DataFrame(X).add_prefix("x")
    return table.assign(exposure=exposure, claims=claims, amount=rng.gamma(claims, 1000.0))


def generated_rankings(n_rows, n_features, mean_size):
    rng, (X, signal, *_) = np.random.default_rng(0), generate(n_rows, n_features, 0)
    qid = np.sort(rng.integers(n_rows // mean_size, size=n_rows))
    signal = signal + rng.normal(size=n_rows)[qid]
    relevance = np.digitize(signal, np.quantile(signal, [0.5, 0.8, 0.95, 0.99]))
    return pd.DataFrame(X).add_prefix("x").assign(qid=qid, relevance=relevance)


def tables(folder):
    if folder is None:
        yield from (("generated", generated_claims(n_rows)) for n_rows in (5000, 200_000))
        for shape in ((3000, 20, 15), (60_000, 20, 300), (40_000, 136, 120)):
            yield "generated", generated_rankings(*shape)
    for path in sorted(folder.glob("*.parquet")) if folder else ():
        yield path.stem, pd.read_parquet(path)


def run(name, table, options):
    X = table.drop(columns=["exposure", "qid", "relevance", *_POWERS], errors="ignore")
    if not categorical_names(X) and not options.frames:
        X = X.to_numpy()
    name = f"{name}, {len(X):,} x {X.shape[1]}, {'array' if type(X) is np.ndarray else 'frame'}"
    if "qid" in table:
        qid = table.qid.factorize()[0]
        rows = Rows(X, table.relevance.to_numpy(), qid)
        compare(f"{name}: NDCG@10", rows, qid, fit_ranking, ndcgs, options)
        return
    for target, power in _POWERS.items():
        rows = Rows(X, table[target].to_numpy(float), np.log(table.exposure.to_numpy()))
        fit, measure = partial(fit_claims, power=power), partial(deviances, power=power)
        compare(f"{name}: deviance of {target}", rows, np.arange(len(X)), fit, measure, options)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.objectives", description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="a folder of Parquet tables")
    parser.add_argument("--peers", nargs="*", default=["lightgbm", "xgboost"], help="or catboost")
    parser.add_argument("--threads", type=int, default=thread_count(None), help="1 gives CPU time")
    parser.add_argument("--folds", type=int, default=1, help="of 5, for 20,000 rows or more")
    parser.add_argument("--frames", action="store_true", help="also for tables of plain numbers")
    options = parser.parse_args()
    options.libraries = ["gputrees", *options.peers]
    print_header("Table", "Library", "Fit", "Held out", "Our lead in time", "Ours against it")
    for name, table in tables(options.data):
        run(name, table, options)


if __name__ == "__main__":
    main()
