"""The service as its users meet it: over HTTP, on a real database, with the simulator as its provider."""

import asyncio
import json
import ssl
import time
from datetime import UTC, datetime

import httpx
from prometheus_client.parser import text_string_to_metric_families

from app.main import create_app
from app.settings import Settings
from app.simulator import Simulator
from app.store.database import Database
from tests.support.parity import Expected, breaks, check, unaccounted
from tests.support.servers import Server

SOUL = "".join(f"Rule {number}: answer plainly, and say so when you do not know.\n" for number in range(120))
"""Long enough for every provider to cache."""

# A provider kind for each wire format, with a model and the path that its base_url ends in.
KINDS = {
    "anthropic": ("claude-sonnet-5-5", ""),
    "openai": ("gpt-6.2-sol", "/v1"),
    "openai-compatible": ("local-model", "/v1"),
}
_OTHER_KINDS = {"deepseek": ("deepseek-v4-pro", "/v1"), "openrouter": ("anthropic/claude-sonnet-5.5", "/v1")}
_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the certificates would cost each test 20 ms


class _GivenSettings(Settings):
    """Settings that skip the search of the environment, which would cost each test 10 ms."""

    @classmethod
    def settings_customise_sources(cls, settings_cls, init_settings, **_):
        return (init_settings,)


class Clock:
    def __init__(self):
        self.now = datetime(2026, 12, 25, 9, 30, tzinfo=UTC).timestamp()

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


def ok(response, status=200):
    assert response.status_code == status, f"{response.status_code}: {response.text}"
    return response.json() if response.content else None


def events(lines):
    """Parse server-sent events into (id, name, data), from a body or from `response.iter_lines()`."""
    fields = {}
    for line in lines.split("\n") if isinstance(lines, str) else lines:
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif "data" in fields:
            yield int(fields["id"]), fields["event"], json.loads(fields["data"])
            fields = {}


def until(condition, seconds=20):
    """Wait for something that another thread or process does, and return it."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return found


class Replica:
    def __init__(self, world, settings):
        async def sleep(seconds):
            world.retry_waits.append(seconds)
            await asyncio.sleep(0)

        self.run = world.loop.run
        self.app = create_app(
            _GivenSettings(**settings), environ=world.environ, clock=world.clock, sleep=sleep
        )
        self.services = self.app.state.services
        self._server = Server(world.loop, self.app)
        self.url = self._server.url
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=_NO_TLS)
        self.stopped = False

    def stop(self):
        if not self.stopped:
            self.stopped = True
            self._server.stop()
            self.http.close()

    def session(self, **body):
        """Create a session and return its id."""
        return ok(self.http.post("/sessions", json=body), 201)["id"]

    def post_turn(self, session, input=None, headers=None, **body):
        given = body if input is None else {"input": input, **body}
        return self.http.post(f"/sessions/{session}/turns", json=given, headers=headers)

    def turn(self, session, input=None, **body):
        """Send a turn that must not fail, streamed or not, and return it."""
        response = self.post_turn(session, input, **body)
        if not body.get("stream") or response.status_code != 200:
            return ok(response)
        *_, (_, name, turn) = events(response.text)
        assert (name, turn["error"]) == ("turn.finished", None)
        return turn

    def warm(self, session, **body):
        return ok(self.http.post(f"/sessions/{session}/warm", json=body))

    def messages(self, session):
        return ok(self.http.get(f"/sessions/{session}/messages?limit=1000"))["data"]

    def refresh(self, **body):
        return ok(self.http.post("/refresh", json=body))

    def metric(self, name, **labels):
        """Return the sum of the series of warmprefix_<name> with these labels, or None if there is none."""
        lines = [
            line
            for line in self.http.get("/metrics").text.split("\n")
            if line.startswith(f"warmprefix_{name}")
        ]
        found = [
            sample.value
            for family in text_string_to_metric_families("\n".join(lines))
            for sample in family.samples
            if sample.name == f"warmprefix_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(found) if found else None

    def settle(self):
        """Run the background jobs that are due and one review of each guarded rollout, and wait for them."""
        self.run(self.services.guarded.review())
        self.run(self.services.jobs.settle())

    def sql(self, statement, **parameters):
        def work(tx):
            returns = statement.lstrip().upper().startswith("SELECT") or "RETURNING" in statement
            count, _, rows = tx.run(statement, **parameters).outcome()
            return rows if returns else count

        return self.run(self.services.database.write(work))


class World:
    """A service with its database, a simulated provider and a clock that the test moves.

    It has every method of its first `Replica`, which starts when it is first used. Until then,
    a test may change `settings` and `environ` and write profiles.
    """

    def __init__(self, loop, home, database_url):
        self.loop = loop
        self.home = home
        self.clock = Clock()
        self.settings = {"home": home, "database_url": database_url, "drain_seconds": 0.5}
        self.environ = {"TEST_KEY": "sk-test-provider-key"}
        self.retry_waits = []
        self.uncommitted = set()
        """Turns that the provider answered and the service never committed."""
        self._declared = []
        self._causes = {}
        self._providers = []
        self._replicas = []
        self._first = None
        self.sim, self.sim_url = self.provider()
        self.profile()

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        if self._first is None:
            self._first = self.replica()
        return getattr(self._first, name)

    def provider(self):
        """Start a simulator with a cache of its own. Returns it and its URL."""
        sim = Simulator(self.clock)
        self._providers.append((sim, Server(self.loop, sim.app)))
        return sim, self._providers[-1][1].url

    def profile(
        self, name="default", *, kind="anthropic", model=None, soul=SOUL, toml="", provider="", url=None
    ):
        """Write a profile. `toml` has top-level keys, then tables; `provider` has more keys of [provider]."""
        usual_model, path = (KINDS | _OTHER_KINDS)[kind]
        self.write("SOUL.md", soul, profile=name)
        self.write(
            "profile.toml",
            f"model = {json.dumps(model or usual_model)}\n{toml}\n"
            f'[provider]\nkind = "{kind}"\nbase_url = {json.dumps(url or self.sim_url + path)}\n'
            f'api_key_env = "TEST_KEY"\n{provider}\n',
            profile=name,
        )

    def write(self, path, content, profile="default"):
        file = self.home / "profiles" / profile / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def replica(self, **settings):
        """Start another replica on the same database."""
        self._replicas.append(Replica(self, self.settings | settings))
        return self._replicas[-1]

    def restart(self, **settings):
        """Replace the first replica with a new one, which remembers nothing."""
        if self._first is not None:
            self._first.stop()
        self.settings |= settings
        self._first = self.replica()

    @property
    def last(self):
        """The provider's newest request."""
        return self.sim.requests[-1]

    def expect_break(self, why, times=1, *, purpose="turn", counted=True):
        """Declare that so many requests of this purpose will not extend the one before.

        The ledger must blame those very requests on a cause that explains their bytes. `counted=False` is
        for a break that it does not count, such as a rewind.
        """
        self._declared.append(Expected(why, times, purpose, counted))

    def explain_break(self, request, *causes):
        """Declare why this one request may not extend the one before, in a test that acts at random.

        The request may differ only in a part that one of the causes can change.
        """
        self._causes[request] = causes

    def close(self):
        for replica in self._replicas:
            replica.stop()
        for _, server in self._providers:
            server.stop()

    def check_parity(self, requests=None):
        """Check what every provider has received, or only `requests`."""
        received = [requests] if requests else [sim.requests for sim, _ in self._providers]
        found = [one for each in received for one in breaks(each, uncommitted=self.uncommitted)]
        found = unaccounted(found, self._causes)
        check(self._declared, found, self._booked_causes() if found else {})

    def _booked_causes(self):
        database = Database(_GivenSettings(**self.settings))
        sql = "SELECT session_id, response_id, cause FROM calls WHERE response_id IS NOT NULL"
        try:
            rows = self.loop.run(database.read(lambda tx: tx.all(sql)))
        finally:
            database.close()
        return {(row["session_id"], row["response_id"]): row["cause"] for row in rows}
