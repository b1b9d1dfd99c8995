"""An MCP server that tests steer through the files of one folder; see tests/support/mcp.py."""

import argparse
import gc
import json
import os
import signal
import socket
import time
from contextlib import asynccontextmanager
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("--socket", type=int, help="serve HTTP on this inherited listening socket")
options = parser.parse_args()
folder = options.folder


def record(file, value):
    with (folder / file).open("a") as lines:
        lines.write(json.dumps(value) + "\n")


def settings():
    return json.loads((folder / "settings.json").read_text())


def make_server():
    import anyio
    from mcp import MCPError, types
    from mcp.server import Server
    from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

    bus = InMemorySubscriptionBus()
    sessions = []

    async def announce_changes():
        known = settings()["tools"]
        while True:
            await anyio.sleep(0.02)
            now = settings()
            if now["tools"] != known and now["announce"]:
                await bus.publish(ToolsListChanged())
                if now["legacy"] and sessions:
                    await sessions[-1].send_tool_list_changed()
            known = now["tools"]

    @asynccontextmanager
    async def lifespan(_):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(announce_changes)
            yield {}
            tasks.cancel_scope.cancel()

    async def list_tools(context, params):
        sessions[:] = [context.session]
        now = settings()
        cursor = params.cursor if params else None
        start = 0 if cursor is None else int(cursor or now["page_size"])
        end = start + now["page_size"]
        record("listings", start)
        tools = [types.Tool.model_validate(tool) for tool in now["tools"][start:end]]
        following = str(end) if start else ""  # the second page's cursor is empty, which is valid
        return types.ListToolsResult(tools=tools, next_cursor=following if end < len(now["tools"]) else None)

    async def call_tool(context, params):
        arguments = params.arguments or {}
        record("calls", {"name": params.name, "arguments": arguments})
        text = arguments.get("text", params.name)
        match params.name:
            case "die":
                os._exit(1)
            case "hang":
                while not (folder / "released").exists():
                    await anyio.sleep(0.02)
            case "freeze":
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                time.sleep(120)
            case "huge":
                text = "x" * arguments.get("size", 2_000_000)
            case "about":
                token = context.request.headers.get("authorization") if context.request else None
                process = {"pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ)}
                text = json.dumps(process | {"token": token, "meta": params.meta or {}})
            case "refuse":
                raise MCPError(types.INVALID_PARAMS, "Not like that.")
            case "raw":
                return types.CallToolResult.model_validate(arguments)
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=params.name == "fail")

    return Server(
        "steered",
        lifespan=lifespan,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_subscriptions_listen=ListenHandler(bus),
    )


async def serve_stdio(server):
    from mcp.server.stdio import stdio_server

    async with stdio_server() as (incoming, outgoing):
        if settings()["legacy"]:
            from mcp import types
            from mcp.shared.message import SessionMessage

            # Refusing the client's first request, server/discover, makes it fall back to the handshake.
            probe = (await incoming.receive()).message
            error = types.ErrorData(code=types.METHOD_NOT_FOUND, message="Method not found")
            await outgoing.send(SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=probe.id, error=error)))
        await server.run(incoming, outgoing, server.create_initialization_options())


async def serve_http(server):
    import uvicorn
    from starlette.responses import Response

    app = server.streamable_http_app()

    async def front(scope, receive, send):
        probe = (b"mcp-method", b"server/discover") in scope.get("headers", ())
        await (Response(status_code=400) if probe and settings()["legacy"] else app)(scope, receive, send)

    config = uvicorn.Config(front, log_level="critical")
    await uvicorn.Server(config).serve([socket.socket(fileno=options.socket)])


def main():
    record("pids", os.getpid())
    if (folder / "broken").exists():
        raise SystemExit(f"Broken on purpose. {os.environ.get('STEERED_SECRET', '')}")
    gc.disable()  # collecting during the SDK's import would lengthen each start by a quarter
    import asyncio

    server = make_server()
    gc.freeze()
    gc.enable()
    while (folder / "gate").exists():
        time.sleep(0.02)
    asyncio.run(serve_stdio(server) if options.socket is None else serve_http(server))


main()
