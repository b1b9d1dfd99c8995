"""Refresh epochs: recording one, what it would cost, and how far it has come."""

from app.services.refresh.service import Refreshes

__all__ = ["Refreshes"]
