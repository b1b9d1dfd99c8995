"""The shop's backend. It serves the page, signs customers in, and gets each of them a user token."""

from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote

import httpx
from fastapi import Body, Cookie, Depends, FastAPI, Response
from fastapi.staticfiles import StaticFiles

CUSTOMERS = {"ada": "Ada Lindgren", "ben": "Ben Okafor"}
COOKIE = "fernwood_customer"


def signed_in_customer(cookie: Annotated[str | None, Cookie(alias=COOKIE)] = None) -> str | None:
    """Your own sign-in goes here: return the id of the customer whose request this is.

    The demo asks for no password and believes the cookie, so anyone can be either customer.
    """
    return cookie if cookie in CUSTOMERS else None


def create_backend(service: httpx.AsyncClient) -> FastAPI:
    """Build the backend. `service` has warmprefix's address and the API key, which no browser sees."""
    app = FastAPI(openapi_url=None)

    @app.post("/token")
    async def token(customer: Annotated[str | None, Depends(signed_in_customer)]) -> dict[str, str] | None:
        """Give the page a token for this customer's chats, or null if nobody is signed in."""
        if customer is None:
            return None
        rights = {"profile": "support", "approve": True}
        issued = await service.post(f"/users/{quote(customer, safe='')}/tokens", json=rights)
        return {
            "customer": customer,
            "name": CUSTOMERS[customer],
            "service": str(service.base_url),
            "token": issued.raise_for_status().json()["token"],
        }

    @app.put("/sign-in", status_code=204)
    def sign_in(customer: Annotated[Literal["ada", "ben"], Body(embed=True)], response: Response) -> None:
        response.set_cookie(COOKIE, customer, httponly=True, samesite="strict")

    @app.delete("/sign-in", status_code=204)
    def sign_out(response: Response) -> None:
        response.delete_cookie(COOKIE)

    app.mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True))
    return app
