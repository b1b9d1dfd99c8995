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
from functools import cache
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
        self._measuring = False
        self._uses = []
        self._lines = self._bytes = self._allocated = 0
        # While memory is traced, each allocation is slow, and that includes binding a method for each line.
        self._tracer = self._on_line

    def measure(self, action):
        self._lines = self._bytes = 0
        self._measuring = True
        tracemalloc.start()
        try:
            action()
        finally:
            self._measuring = False
            tracemalloc.stop()
        uses, self._uses = self._uses, []
        regex_steps = sum(steps(pattern, text, anchored=anchored) for pattern, text, anchored in uses)
        return Counter({"lines": self._lines, "regex steps": regex_steps, "bytes": self._bytes})

    def on_regex(self, *use):
        if self._measuring:
            self._uses.append(use)

    def on_call(self, frame, event, _):
        if not self._measuring or not _is_counted(frame.f_code.co_filename):
            return None
        tracemalloc.reset_peak()
        self._allocated = tracemalloc.get_traced_memory()[0]
        return self._tracer

    def _on_line(self, frame, event, _):
        if self._measuring:
            allocated, peak = tracemalloc.get_traced_memory()
            self._lines += 1
            if peak > self._allocated:
                self._bytes += peak - self._allocated
            tracemalloc.reset_peak()
            self._allocated = allocated
        return self._tracer


@cache
def _is_counted(file):
    return file.startswith(_COUNTED) and "simulator" not in file[len(_APP) :]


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
