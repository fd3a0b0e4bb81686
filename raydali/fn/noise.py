"""Operators that add noise."""

from raydali.graph.functions import function_of
from raydali.operators.colour.noise import GaussianNoise
from raydali.operators.colour.sensor_noise import SaltAndPepperNoise, ShotNoise

__all__ = ["gaussian", "salt_and_pepper", "shot"]

gaussian = function_of(GaussianNoise)
salt_and_pepper = function_of(SaltAndPepperNoise)
shot = function_of(ShotNoise)
