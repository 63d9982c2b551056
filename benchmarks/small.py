"""Where overheads rule: a grid search on a small table, and a whole short program."""

import argparse
from functools import partial
from pathlib import Path

import sklearn.ensemble
import sklearn.tree
from sklearn.model_selection import GridSearchCV

import gputrees
from benchmarks.cases import read_table
from benchmarks.timing import duration, median_seconds, print_header, print_row
from gputrees.bench.startup import time_startup

_GRID = {"max_depth": [3, 6, None], "min_samples_leaf": [1, 5]}


def grid_search(path):
    data = read_table(path, keep_missing=True)
    print_header("5-fold search of 6 settings", "gputrees", "scikit-learn", "Lead")
    peers = {"RandomForestClassifier": sklearn.ensemble, "DecisionTreeClassifier": sklearn.tree}
    for name, peer in peers.items():
        searches = (GridSearchCV(getattr(module, name)(), _GRID) for module in (gputrees, peer))
        ours, theirs = (
            median_seconds(partial(search.fit, data.X, data.y), 2) for search in searches
        )
        print_row(name, duration(ours), duration(theirs), f"{theirs / ours:.1f}x")


def startup():
    print_header("A process that fits and predicts", "First, s", "Later, s", "scikit-learn, s")
    for name in ("RandomForestClassifier", "HistGradientBoostingClassifier"):
        for table in ("array", "frame"):
            times = time_startup(name, "cpu", on_frame=table == "frame")
            print_row(f"{name}, {table}", *(f"{seconds:.2f}" for seconds in times.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.small", description=__doc__)
    parser.add_argument("table", type=Path, nargs="?", help="to search on, such as titanic.csv")
    if table := parser.parse_args().table:
        grid_search(table)
    startup()
