"""Benchmarks of gputrees beside its peers. `python -m benchmarks --help` lists the options."""
