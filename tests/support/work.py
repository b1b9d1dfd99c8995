"""Counts the work that the service does for a request, so that growth is judged without a clock."""

import asyncio
import difflib
import re
import sys
import threading
import tomllib
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

import app
from tests.support.regex_steps import WatchedModule, WatchedPattern, steps

_APP = str(Path(app.__file__).parent)
# Beside the service itself, the libraries that it hands text to and that are written in Python.
_COUNTED = (_APP, difflib.__file__, *(str(Path(library.__file__).parent) for library in (tomllib, yaml)))


class Meter:
    """Counts `lines` of Python that ran, `regex steps`, and the `bytes` that the service's lines allocated.

    A scan in C that allocates nothing, such as `in` on a list, is not seen.
    """

    def __init__(self):
        self._work = None
        self._uses = []
        self._allocated = 0

    def measure(self, action):
        work = self._work = Counter()
        tracemalloc.start()
        try:
            action()
        finally:
            self._work = None
            tracemalloc.stop()
        uses, self._uses = self._uses, []
        work["regex steps"] = sum(steps(pattern, text, anchored=anchored) for pattern, text, anchored in uses)
        return work

    def on_regex(self, *use):
        if self._work is not None:
            self._uses.append(use)

    def on_call(self, frame, event, _):
        file = frame.f_code.co_filename
        if self._work is None or not file.startswith(_COUNTED) or "simulator" in file[len(_APP) :]:
            return None
        tracemalloc.reset_peak()
        self._allocated = tracemalloc.get_traced_memory()[0]
        return self._on_line

    def _on_line(self, frame, event, _):
        if (work := self._work) is not None:
            allocated, peak = tracemalloc.get_traced_memory()
            work["lines"] += 1
            work["bytes"] += max(peak - self._allocated, 0)
            tracemalloc.reset_peak()
            self._allocated = allocated
        return self._on_line


@contextmanager
def metered(loop):
    """Enter before the service starts, since only new threads can be traced."""

    async def trace_the_loop(tracer):
        threading.settrace(tracer)
        sys.settrace(tracer)
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())

    meter = Meter()
    with pytest.MonkeyPatch.context() as patch:
        for name, module in list(sys.modules.items()):
            if name.startswith("app.") and not name.startswith("app.simulator"):
                for key, value in list(vars(module).items()):
                    if value is re:
                        patch.setattr(module, key, WatchedModule(meter.on_regex))
                    elif isinstance(value, re.Pattern):
                        patch.setattr(module, key, WatchedPattern(value, meter.on_regex))
        loop.run(trace_the_loop(meter.on_call))
        try:
            yield meter
        finally:
            loop.run(trace_the_loop(None))
