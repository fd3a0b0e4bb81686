"""Operators on sound."""

from raydali.graph.functions import function_of, multi_output_function_of
from raydali.operators.audio.features import MelFilterBank, Mfcc, ToDecibels
from raydali.operators.audio.signals import AudioResample, NonsilentRegion, PreemphasisFilter
from raydali.operators.audio.spectra import PowerSpectrum, Spectrogram

__all__ = [
    "audio_resample",
    "mel_filter_bank",
    "mfcc",
    "nonsilent_region",
    "power_spectrum",
    "preemphasis_filter",
    "spectrogram",
    "to_decibels",
]

audio_resample = function_of(AudioResample)
mel_filter_bank = function_of(MelFilterBank)
mfcc = function_of(Mfcc)
nonsilent_region = multi_output_function_of(NonsilentRegion)
power_spectrum = function_of(PowerSpectrum)
preemphasis_filter = function_of(PreemphasisFilter)
spectrogram = function_of(Spectrogram)
to_decibels = function_of(ToDecibels)
