"""Serves a user's file so that a browser saves it, and never runs it."""

from urllib.parse import quote

from fastapi import Response

from app.values.attachments import IMAGE_TYPES, PDF, Attached, essence, is_text


def download(attached: Attached) -> Response:
    headers = {
        "Content-Type": _harmless(essence(attached.media_type)),
        "Content-Disposition": "attachment"
        + (attached.name and f"; filename*=UTF-8''{quote(attached.name, '')}"),
        "Content-Security-Policy": "sandbox",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return Response(attached.content, headers=headers)


def _harmless(media_type: str) -> str:
    """Return a content type under which a user's file cannot run as a page or a script, even from a blob."""
    if media_type in (PDF, *IMAGE_TYPES, "text/csv", "text/markdown", "application/json"):
        return media_type
    return "text/plain" if is_text(media_type) else "application/octet-stream"
