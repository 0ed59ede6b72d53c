"""Programs also reach this through this module."""

from popart._tensor_info import TensorInfo

__all__ = ["TensorInfo"]
