"""Models that Benday builds itself."""

from benday.models import bert
from benday.models._decoder import Decoder, load

__all__ = ["Decoder", "bert", "load"]
