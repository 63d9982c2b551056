"""Ten million rows in one process, and fits on a local Dask cluster."""

import argparse
import pickle
from functools import partial
from unittest import mock

import numpy as np

import gputrees
from benchmarks.timing import print_header, print_row
from gputrees.bench.cases import generate
from gputrees.bench.measure import isolated, peak_memory, reset_peak_memory, seconds

_MODELS = {
    "forest, 4 trees": gputrees.RandomForestClassifier(4, random_state=0),
    "boosting, 20 rounds": gputrees.HistGradientBoostingClassifier(max_iter=20, random_state=0),
}


def fit_alone(name, n_rows):
    data, model = generate(n_rows, 28, 2), _MODELS[name]
    model.fit(data.X[:50_000], data.y[:50_000])
    before, fit = reset_peak_memory(), partial(model.fit, data.X, data.y)
    times = [seconds(fit)]
    extra = peak_memory() - before - sum(array.nbytes for array in model._forest.trees)
    times += [seconds(fit) for _ in range(2)]
    return {"seconds": sorted(times)[1], "memory_ratio": extra / data.X.nbytes}


def one_process():
    print_header(
        "28 float32 columns",
        "1M rows, s",
        "10M rows, s",
        "Ratio",
        "Extra memory over the input's size, 10M rows",
    )
    for name in _MODELS:
        small, large = (
            isolated(partial(fit_alone, name, n_rows), None) for n_rows in (10**6, 10**7)
        )
        ratio = large["seconds"] / small["seconds"]
        print_row(
            name,
            f"{small['seconds']:.2f}",
            f"{large['seconds']:.1f}",
            f"{ratio:.1f}",
            f"{large['memory_ratio']:.2f}",
        )


def cluster():
    import dask.array as da
    from distributed import Client

    import gputrees.dask

    data = generate(1_000_000, 28, 2)
    shapes = ((128, 5), (400, 50))
    forests = [gputrees.RandomForestClassifier(n, min_samples_leaf=size) for n, size in shapes]
    times = {forest: [] for forest in forests}
    for n_workers in (1, 2):
        with Client(
            n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as client:
            blocks = client.scatter(np.split(data.X, 8))
            X = da.concatenate([da.from_delayed(part, (125_000, 28), "f4") for part in blocks])
            gputrees.dask.fit(gputrees.RandomForestClassifier(8, max_depth=2), X, data.y)
            for forest in forests:
                fit = partial(gputrees.dask.fit, forest, X, data.y)
                times[forest].append(sorted(seconds(fit) for _ in range(3))[1])
            if n_workers == 2:
                traffic(X, data.y)
    print_header("1M x 28", "Bytes a tree", "One worker, s", "Two, s", "Ratio")
    for forest, (one, two) in times.items():
        size = len(pickle.dumps(forest._forest)) // len(forest)
        title = f"{len(forest)} trees, min_samples_leaf={forest.min_samples_leaf}"
        print_row(title, f"{size:,}", f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}")


def traffic(X, y):
    from gputrees.dask.shards import Shards

    log, ask = [], Shards.ask

    def counting(shards, calls):
        sent = len(pickle.dumps(calls))
        answers = ask(shards, calls)
        log.append((calls[-1][0], sent, len(pickle.dumps(answers[0]))))
        return answers

    booster = gputrees.HistGradientBoostingClassifier(
        max_iter=20, max_depth=10, max_leaf_nodes=None, early_stopping=False
    )
    with mock.patch.object(Shards, "ask", counting):
        taken = seconds(partial(gputrees.dask.fit, booster, X, y))
    last = log[max(i for i, (name, *_) in enumerate(log) if name == "compute_gradients") :]
    print_header("A boosted tree of depth 10, one worker", "Bytes to it", "Bytes from it")
    for level, (_, sent, received) in enumerate(last, -1):
        print_row(f"level {level}" if level >= 0 else "gradients", f"{sent:,}", f"{received:,}")
    print_row("whole tree", *(f"{sum(entry[side] for entry in last):,}" for side in (1, 2)))
    print(f"\n20 such rounds took {taken:.1f} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("part", choices=["memory", "cluster"])
    one_process() if parser.parse_args().part == "memory" else cluster()
