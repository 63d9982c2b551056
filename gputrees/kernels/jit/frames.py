"""Room for the compiler's deep recursion.

CPython keeps frames in chunks of 16 kB, which it maps and unmaps whenever the stack crosses the
end of one. Compiling a large kernel would do that 60,000 times, in a tenth of its time. A chunk is
rounded up to a power of two, so one very large frame leaves as much again for its callees.
"""

from collections.abc import Callable
from typing import Any

_FRAME_WORDS = 1 << 17  # pages that no frame touches cost nothing


def with_room_for_frames(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, called from a frame that starts a large chunk."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    call.__code__ = call.__code__.replace(co_stacksize=_FRAME_WORDS)
    return call
