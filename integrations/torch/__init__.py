"""raydali for PyTorch."""

from raydali.integrations.torch.dataloader import DataLoader
from raydali.integrations.torch.iterator import DistributedIterator

__all__ = ["DataLoader", "DistributedIterator"]
