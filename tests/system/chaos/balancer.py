"""A load balancer that knows only `/readyz`, keeps its connections, and never retries."""

import asyncio
import itertools
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web

from tests.support.ports import free_port

_PROBE_PAUSE_SECONDS = 0.1
_FAILED_PROBES = 2
_PASSED_ON = ("content-type", "anthropic-version", "x-request-id")


class Balancer:
    def __init__(self, urls):
        self.routed = {}
        """The replica that got each request, by the request's id."""
        self._failures = dict.fromkeys(urls, _FAILED_PROBES)
        self._turns = itertools.count()

    @property
    def ready(self):
        return [url for url, failures in self._failures.items() if failures < _FAILED_PROBES]

    @asynccontextmanager
    async def serving(self):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        runner = web.ServerRunner(web.Server(self._forward, access_log=None), shutdown_timeout=1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        async with aiohttp.ClientSession() as self._http:
            probes = [asyncio.create_task(self._probe(url)) for url in self._failures]
            try:
                yield self
            finally:
                for probe in probes:
                    probe.cancel()
                await runner.cleanup()

    async def _probe(self, url):
        async with aiohttp.ClientSession() as http:
            while True:
                passed = False
                with suppress(aiohttp.ClientError):
                    async with http.get(f"{url}/readyz") as response:
                        passed = response.status == 200
                self._failures[url] = 0 if passed else self._failures[url] + 1
                await asyncio.sleep(_PROBE_PAUSE_SECONDS)

    async def _forward(self, request):
        """Take only POST, which aiohttp does not send again when a kept connection turns out to be closed."""
        assert request.method == "POST"
        body = await request.read()
        if not (ready := self.ready):
            return web.Response(status=503, text="no replica is ready")
        url = self.routed[request.headers["x-request-id"]] = ready[next(self._turns) % len(ready)]
        headers = {name: request.headers[name] for name in _PASSED_ON}
        async with self._http.post(url + request.path_qs, data=body, headers=headers) as answer:
            reply = web.StreamResponse(status=answer.status)
            await reply.prepare(request)
            async for chunk in answer.content.iter_any():
                await reply.write(chunk)
        return reply
