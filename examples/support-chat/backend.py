"""The chat's backend. It holds the API key, and gives each customer a token for a session of their own."""

from pathlib import Path
from typing import Annotated, Any

import httpx
from fastapi import Depends, FastAPI
from fastapi.staticfiles import StaticFiles


def signed_in_customer() -> str:
    """Your own sign-in goes here."""
    return "ada"


def create_backend(service: httpx.AsyncClient) -> FastAPI:
    """`service` has warmprefix's address and a tenant's key."""
    app = FastAPI()

    async def call(method: str, path: str, **request: Any) -> Any:
        return (await service.request(method, path, **request)).raise_for_status().json()

    @app.post("/chat")
    async def open_chat(
        customer: Annotated[str, Depends(signed_in_customer)], new: bool = False
    ) -> dict[str, str]:
        """The customer's latest chat or a new one. The page asks again when its token expires."""
        owner = {"profile": "support", "user": customer}
        latest = await call(
            "GET", "/sessions", params=owner | {"status": "open", "order": "activity", "limit": 1}
        )
        if latest["data"] and not new:
            session = latest["data"][0]["id"]
        else:
            session = (await call("POST", "/sessions", json=owner))["id"]
            await call("POST", f"/sessions/{session}/tools/reload")  # waits for a shop that is still starting
        token = await call("POST", f"/sessions/{session}/tokens", json={"approve": True})
        return {"service": str(service.base_url), "session": session, "token": token["token"]}

    app.mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True))
    return app
