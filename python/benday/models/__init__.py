"""Models that Benday builds itself."""

from benday.models import bert

__all__ = ["bert"]
