"""Runs one plugin's hooks outside the service's event loop, and with a timeout."""

import asyncio
import inspect
import logging
import threading
import traceback
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from importlib.metadata import EntryPoint
from typing import Any, TypeVar

import pluggy

from app.services.plugins import GROUP, spec

logger = logging.getLogger(__name__)
T = TypeVar("T")

MAX_STUCK = 16
"""The most overdue calls of one hook. A thread cannot be stopped, so further calls are skipped."""


class Plugin:
    def __init__(self, entry_point: EntryPoint, timeout: float) -> None:
        self.name = entry_point.name
        self.hooks: dict[str, pluggy.HookImpl] = {}
        self.loaded = False
        self._timeout = timeout
        self._stuck: dict[str, set[Future[Any]]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        try:
            self.hooks, self.loaded = _hooks_of(entry_point), True
        except (Exception, SystemExit):
            logger.exception("plugin %s could not be loaded", self.name)

    async def call(self, hook: str, check: Callable[[Any], T], **offered: Any) -> T | None:
        """Call a hook and return its result through `check`. If anything fails, log that and return None."""
        implementation = self.hooks[hook]
        stuck = self._stuck[hook] = {call for call in self._stuck.get(hook, ()) if not call.done()}
        if len(stuck) >= MAX_STUCK:
            logger.warning("plugin %s: %s was skipped, as %d calls still hang", self.name, hook, len(stuck))
            return None

        async def run_async() -> T | None:
            try:
                return check(await function(*arguments))
            except asyncio.CancelledError:
                raise
            except BaseException as error:
                self._log(hook, error)
                return None

        def run_sync() -> None:
            if running.set_running_or_notify_cancel():
                try:
                    running.set_result(check(function(*arguments)))
                except BaseException as error:
                    self._log(hook, error)
                    running.set_result(None)

        function: Callable[..., Any] = implementation.function
        arguments = [offered[name] for name in implementation.argnames]
        running: Future[T | None]
        if inspect.iscoroutinefunction(function):
            running = self._on_own_loop(run_async())
        else:
            running = Future()
            threading.Thread(target=run_sync, name=f"plugin-{self.name}", daemon=True).start()

        outcome = asyncio.wrap_future(running)
        try:
            await asyncio.wait([outcome], timeout=self._timeout)
        finally:
            if outcome.cancel():
                self._stuck[hook].add(running)
        if outcome.cancelled():
            logger.warning("plugin %s: %s gave no answer within %g s", self.name, hook, self._timeout)
            return None
        return outcome.result()

    def close(self) -> None:
        if self._loop is not None:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._loop = None

    def _on_own_loop(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Run `work` on the plugin's own event loop, where it can keep connections and block only itself."""
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            threading.Thread(
                target=_serve, args=[self._loop], name=f"plugin-{self.name}", daemon=True
            ).start()
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _log(self, hook: str, error: BaseException) -> None:
        """Log a hook's failure by its type and place, since an exception's message may quote the user."""
        if isinstance(error, BadResult):
            logger.warning("plugin %s: %s must return %s", self.name, hook, error)
            return
        frame = traceback.extract_tb(error.__traceback__)[-1]
        kind = type(error).__name__
        logger.warning(
            "plugin %s: %s raised %s at %s:%s", self.name, hook, kind, frame.filename, frame.lineno
        )


class BadResult(Exception):
    """A hook returned the wrong thing. The message says what it has to return."""


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):
        loop.run_forever()


def _hooks_of(entry_point: EntryPoint) -> dict[str, pluggy.HookImpl]:
    """Find and check a plugin's hooks. pluggy does not call them, since it would run plugins one by one."""
    registry, plugin = pluggy.PluginManager(GROUP), entry_point.load()
    registry.add_hookspecs(spec)
    registry.register(plugin, entry_point.name)
    registry.check_pending()
    hooks = {
        caller.name: implementation
        for caller in registry.get_hookcallers(plugin) or ()
        for implementation in caller.get_hookimpls()
    }
    if any(hook.wrapper or hook.hookwrapper for hook in hooks.values()):
        raise TypeError("hook wrappers are not supported")
    return hooks
