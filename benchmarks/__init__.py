"""Benchmarks of gputrees beside its peers. `python -m benchmarks --help` lists the options."""

import os

os.environ.setdefault("GPUTREES_OPTIMIZE", "always")  # so that a small fit warms up a large one
