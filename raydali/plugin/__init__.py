"""DALI's iterators and operators for PyTorch and JAX. Import the one for your framework."""
