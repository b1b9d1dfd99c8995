"""Records a refresh as an epoch, estimates its cost and reports its progress."""

from app.services.refresh.service import Refreshes

__all__ = ["Refreshes"]
