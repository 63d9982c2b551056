"""A first look: a real table and a large generated one, beside scikit-learn."""

import time

import sklearn.ensemble
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import gputrees
from gputrees.bench.cases import TrainTest, generate


def compare(title: str, data: TrainTest, n_trees: int) -> None:
    print(f"\n{title}: {len(data.X):,} rows x {data.X.shape[1]} columns, {n_trees} trees")
    for name, library in (("gputrees", gputrees), ("scikit-learn", sklearn.ensemble)):
        forest = library.RandomForestClassifier(n_trees, n_jobs=-1, random_state=0)
        if library is gputrees:
            forest.fit(data.X, data.y)  # the first fit compiles kernels and starts the device
        start = time.perf_counter()
        forest.fit(data.X, data.y)
        seconds = time.perf_counter() - start
        device, accuracy = getattr(forest, "device_", "cpu"), forest.score(data.X_test, data.y_test)
        print(f"  {name:13} {device:7} {seconds:7.3f} s   accuracy {accuracy:.3f}", flush=True)


if __name__ == "__main__":
    print("The first run compiles kernels, which later runs load from disk. That is not timed.")
    X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    compare("Handwritten digits", TrainTest(X, y, X_test, y_test), 100)
    compare("Generated", generate(200_000, 28, 2), 40)
