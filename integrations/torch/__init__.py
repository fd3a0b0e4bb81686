"""raydali for PyTorch."""

from raydali.integrations.torch.iterator import DistributedIterator

__all__ = ["DistributedIterator"]
