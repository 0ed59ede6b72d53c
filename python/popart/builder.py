"""Programs also reach this through this module."""

from popart._builder import Builder

__all__ = ["Builder"]
