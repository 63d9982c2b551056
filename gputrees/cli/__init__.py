"""The `gputrees` command."""

import io
import sys

from gputrees.extras import require
from gputrees.text import printable


def main() -> None:
    """Any failure is one line on stderr, and a status that is not 0."""
    try:
        for library in ("typer", "polars"):
            require(library, "cli")
        from gputrees.cli.commands import run

        if isinstance(sys.stdout, io.TextIOWrapper):  # so that labels survive any locale
            sys.stdout.reconfigure(encoding="utf-8")
        sys.exit(run(sys.argv[1:]))
    except ImportError as error:
        sys.exit(f"error: {printable(str(error))}")
