"""Programs also reach these through this module."""

from popart._errors import OutOfMemoryException
from popart._session import InferenceSession, TrainingSession

__all__ = ["InferenceSession", "OutOfMemoryException", "TrainingSession"]
