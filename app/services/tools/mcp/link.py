"""One connection to an MCP server. Importing this module imports the SDK, which is slow."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, cast

import anyio
import httpx2
from mcp import Client, types
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError

from app.services.tools.mcp.oversize import TooLarge
from app.services.tools.mcp.results import content_of_result, holds_file
from app.services.tools.mcp.transport import Transport
from app.services.tools.not_run import NotRun
from app.values.base import loads, replace_lone_surrogates
from app.values.messages import Content
from app.values.profile import McpConfig

_MAX_PAGES = 1000
_UNKNOWN = "The outcome is unknown: the tool may or may not have run."
_NOT_RUN = NotRun("The server could not be reached. The tool was not run.")


@asynccontextmanager
async def connect(
    config: McpConfig, folder: Path, environ: Mapping[str, str], on_change: Callable[[], None]
) -> AsyncIterator["Link"]:
    """Connect to a server. Call `on_change` when its tools may have changed or it may have gone."""
    for name in ("mcp", "client", "httpx2"):  # the SDK's loggers quote messages, session ids and URLs
        logging.getLogger(name).setLevel(logging.CRITICAL)

    async def on_message(message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            on_change()

    transport = Transport(config, folder, environ, on_change)
    client = Client(transport.open(), message_handler=on_message, cache=None, validate_tool_results=False)
    link = Link(client, transport, on_change)
    try:
        async with client, anyio.create_task_group() as tasks:
            tasks.start_soon(link.listen)
            yield link
            tasks.cancel_scope.cancel()
    except Exception as error:
        # Once it has had a call, what a server prints may hold a user's text.
        if not link.called and (printed := await transport.stderr_tail()):
            error.add_note(f"It printed: {printed!r}")
        raise


class Link:
    def __init__(self, client: Client, transport: Transport, on_change: Callable[[], None]) -> None:
        self.called = False
        self._client = client
        self._transport = transport
        self._on_change = on_change
        self._failed = False

    @property
    def may_be_down(self) -> bool:
        """Whether the connection has shown a failure since the server last listed its tools."""
        return self._failed or self._transport.ended

    async def listen(self) -> None:
        """Subscribe to changes of the tools. Servers of older protocols send them to `on_message` unasked."""
        tools = self._client.server_capabilities.tools
        while tools and tools.list_changed:
            try:
                async with self._client.listen(tools_list_changed=True) as changes:
                    self._on_change()  # for a change just before the subscription
                    async for _ in changes:
                        self._on_change()
            except ListenNotSupportedError:
                return
            except (SubscriptionLost, ConnectionClosedError):
                self._on_change()
            except MCPError:
                return
            await anyio.sleep(5)

    async def list_tools(self) -> list[types.Tool]:
        if self._transport.ended:
            raise ConnectionError("the server ended the connection")
        tools: list[types.Tool] = []
        cursor: str | None = None
        if self._client.server_capabilities.tools is None:
            return tools
        for _ in range(_MAX_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            tools += page.tools
            if page.next_cursor in (None, cursor):  # an empty cursor is valid, but some servers end with one
                self._failed = False
                return tools
            cursor = page.next_cursor
        raise ValueError(f"the list of tools has over {_MAX_PAGES} pages")

    async def call(
        self, tool: str, arguments: dict[str, Any], timeout: float, meta: dict[str, str] | None
    ) -> tuple[Content, bool]:
        self.called, dropped = True, self._transport.dropped
        try:
            # The session and not the client, whose call_tool sends a request again on some replies.
            with anyio.fail_after(timeout):
                result = await self._client.session.call_tool(
                    tool, loads(json.dumps(arguments)), meta=cast("types.RequestParamsMeta | None", meta)
                )
        except TooLarge as error:
            return f"The call failed: {error}\n{_UNKNOWN}", True
        except (TimeoutError, RequestTimeoutError):
            self._on_change()  # a server that hangs for good fails the listing, and is restarted
            # All replies of a child process share one pipe, so a dropped message may have been any call's.
            cause = f" Meanwhile {TooLarge()}" if self._transport.dropped > dropped else ""
            return f"The tool timed out after {timeout:.3g} seconds.{cause} {_UNKNOWN}", True
        except (ConnectionClosedError, SessionNotFoundError) as error:
            self._failed = True
            self._on_change()
            unsent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            if unsent or isinstance(error, SessionNotFoundError):
                return _NOT_RUN, True
            return f"The server stopped during the call. {_UNKNOWN}", True
        except MCPError as error:
            self._on_change()
            refused = error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
            return replace_lone_surrogates(
                f"The call failed: {error.message}" + ("" if refused else f"\n{_UNKNOWN}")
            ), True
        except Exception as error:
            return f"The call gave no usable result ({type(error).__name__}). {_UNKNOWN}", True
        if any(map(holds_file, result.content)):
            return await asyncio.to_thread(content_of_result, result), result.is_error
        return content_of_result(result), result.is_error
