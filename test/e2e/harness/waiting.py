"""Waiting on a condition, which tests do instead of sleeping."""

import inspect
import time


def wait_until(condition, timeout=30, *, describe=None):
    """Calls condition() until it returns something true, and returns that.

    An AssertionError counts as "not yet".  The failure shows the condition's source, its last
    result, and what describe() then returns.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.005
    while True:
        try:
            if last := condition():
                return last
        except AssertionError as error:
            last = error
        if time.monotonic() > deadline:
            break
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)

    source = inspect.getsource(condition).strip() if inspect.isfunction(condition) else condition
    state = f"\nstate: {describe()}" if describe else ""
    raise AssertionError(f"not true within {timeout} s: {source}\nlast result: {last!r}{state}")
