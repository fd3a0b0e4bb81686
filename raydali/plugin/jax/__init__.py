"""DALI's names for JAX."""

from raydali.plugin.base_iterator import LastBatchPolicy
from raydali.plugin.jax import clu, fn
from raydali.plugin.jax.iterator import DALIGenericIterator, data_iterator

__all__ = ["DALIGenericIterator", "LastBatchPolicy", "clu", "data_iterator", "fn"]
