"""Refuses a query parameter that a route would ignore, since an ignored filter lists everything."""

import difflib
from typing import get_args, get_origin

from fastapi import Request, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute

from app.errors import InvalidField


class QueryNames:
    def __init__(self, route: APIRoute, *others: str) -> None:
        """Collect the route's query parameters, plus `others`, which are read before the route runs."""
        fields = [
            each for each in get_flat_params(route.dependant) if isinstance(each.field_info, params.Query)
        ]
        self._known = sorted({*others, *(field.alias for field in fields)})
        self._lists = {field.alias for field in fields if _takes_a_list(field.field_info.annotation)}

    def check(self, request: Request) -> None:
        seen = set()
        for name, _ in request.query_params.multi_items():
            if name not in self._known:
                close = difflib.get_close_matches(name[:80], self._known, n=1)
                advice = (
                    f"did you mean {close[0]}?" if close else f"this route takes {', '.join(self._known)}"
                )
                raise InvalidField(name[:80], f"unknown query parameter; {advice}")
            if name in seen and name not in self._lists:
                raise InvalidField(name, "is given more than once, and takes one value")
            seen.add(name)


def _takes_a_list(annotation: object) -> bool:
    return any(get_origin(kind) is list for kind in (annotation, *get_args(annotation)))
