"""Measure each special path on and off. One whose ratio is under 1.2 is removed.

python -m benchmarks.special_paths [NAME ...]
tools/softgpu/run --profile -m benchmarks.special_paths --cuda
"""

import argparse

from benchmarks.special_paths import boosting, cuda, forests, prediction, tables
from benchmarks.special_paths.measure import measure
from benchmarks.timing import print_row

PATHS = [*forests.PATHS, *boosting.PATHS, *tables.PATHS, *prediction.PATHS]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.special_paths", description=__doc__)
    parser.add_argument("names", nargs="*", help="a part of a path's name; all paths by default")
    parser.add_argument("--cuda", action="store_true", help="count CUDA's, on the emulator")
    options = parser.parse_args()
    known, words = cuda.PATHS if options.cuda else PATHS, options.names or [""]
    chosen = [path for path in known if any(word.lower() in path.name.lower() for word in words)]
    if not chosen:
        parser.error(f"the paths are: {'; '.join(path.name for path in known)}")
    print("| Path | Case | On | Off | Ratio |\n|---|---|--:|--:|--:|")
    for path in chosen:
        on, off = measure(path)
        print_row(path.name, path.case, *map(path.gauge.show, (on, off)), f"{off / on:.2f}")


if __name__ == "__main__":
    main()
