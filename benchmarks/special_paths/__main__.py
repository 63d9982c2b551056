"""Time each special path on and off, on one thread. One that is not 1.2x as fast is removed."""

import argparse

from benchmarks.special_paths import boosting, tables
from benchmarks.special_paths.measure import measure
from benchmarks.timing import duration, print_row

PATHS = [*boosting.PATHS, *tables.PATHS]


def _megabytes(n_bytes: float) -> str:
    return f"{n_bytes / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.special_paths", description=__doc__)
    parser.add_argument("names", nargs="*", help="a part of a path's name; all paths by default")
    words = [word.lower() for word in parser.parse_args().names] or [""]
    chosen = [path for path in PATHS if any(word in path.name.lower() for word in words)]
    if not chosen:
        parser.error(f"the paths are: {'; '.join(path.name for path in PATHS)}")
    print("| Path | Case | On | Off | Ratio |\n|---|---|--:|--:|--:|")
    for path in chosen:
        on, off = measure(path)
        show = _megabytes if path.saves_memory else duration
        print_row(path.name, path.case, show(on), show(off), f"{off / on:.2f}")


if __name__ == "__main__":
    main()
