"""The pool of threads keeps results in order, and loses no Ctrl-C."""

import _thread
import itertools
import sys
import threading
import time
from contextlib import closing

import pytest

from gputrees.kernels.host.threads import Workers

pytestmark = pytest.mark.usefixtures("hears_ctrl_c")

MUCH_WORK = 10**9


def assert_no_threads_remain():
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gputrees")]


def test_results_come_in_order_from_a_few_calls_at_a_time():
    endless = itertools.count()
    with closing(Workers(2)) as workers:
        results = workers.map(lambda item: -item, endless, MUCH_WORK)
        assert list(itertools.islice(results, 100)) == list(range(0, -100, -1))
    assert next(endless) <= 108
    assert_no_threads_remain()


def test_a_call_that_fails_raises_in_the_caller():
    with closing(Workers(2)) as workers, pytest.raises(ZeroDivisionError):
        list(workers.map(lambda item: 1 / (item - 50), range(100), MUCH_WORK))


@pytest.mark.parametrize("is_brief", [False, True])
def test_the_caller_takes_a_part_only_of_brief_work(is_brief):
    def note(part):
        return part, threading.current_thread() is threading.main_thread()

    with closing(Workers(2)) as workers:
        results = workers.over_slices(note, 10, MUCH_WORK, each=1, is_brief=is_brief)
        assert results == [(slice(0, 5), is_brief), (slice(5, 10), False)]
        with pytest.raises(ZeroDivisionError):
            workers.over_slices(lambda part: 1 / (part.start - 5), 10, MUCH_WORK, 0, 1, is_brief)
    assert_no_threads_remain()


def test_ctrl_c_ends_the_wait_for_a_long_call():
    def run_until_stopped(_):
        _thread.interrupt_main()
        while not workers.stop[0]:
            time.sleep(0.001)

    with closing(Workers(1)) as workers, pytest.raises(KeyboardInterrupt):
        list(workers.map(run_until_stopped, [0], MUCH_WORK))
    assert_no_threads_remain()


def test_ctrl_c_at_any_step_of_the_standard_librarys_pool_is_raised_and_breaks_no_lock():
    """The signal arrives at each call and return in those modules in turn, finalizers included."""
    for step in itertools.count():
        steps = itertools.count()

        def interrupt_at_step(frame, event, _, step=step, steps=steps):
            in_pool = frame.f_globals["__name__"].startswith(("concurrent", "threading", "_weak"))
            only_reads = frame.f_code.co_name in ("current_thread", "main_thread")
            if in_pool and not only_reads and next(steps) == step:
                _thread.interrupt_main()

        workers, is_raised = Workers(2), False
        assert workers.count  # it reads files, through other libraries
        try:
            sys.setprofile(interrupt_at_step)
            with closing(workers):
                assert list(workers.map(abs, [-1, -2, -3], MUCH_WORK)) == [1, 2, 3]
            del workers
        except KeyboardInterrupt:
            is_raised = True
        finally:
            sys.setprofile(None)
        assert_no_threads_remain()
        if next(steps) <= step:
            break
        assert is_raised
    assert step > 50
