"""Who may call the service: keys from the environment, stored keys, and browsers' tokens."""

from app.services.access.service import Access, on_profile, signature

__all__ = ["Access", "on_profile", "signature"]
