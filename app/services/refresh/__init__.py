"""Refresh epochs: recording one, what it would cost, and how far it has come."""

from app.services.refresh.service import Refreshes
from app.values.rollouts import RefreshReport, RefreshRequest, Rollout

__all__ = ["RefreshReport", "RefreshRequest", "Refreshes", "Rollout"]
