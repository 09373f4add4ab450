"""Execution providers, and which nodes each of them runs."""

from enum import StrEnum

CPU = "cpu"  # the short name of the provider that takes what the others leave


class ProviderDevice(StrEnum):
    """What a provider computes on, which tells what its times are worth."""

    HOST = "host"
    ACCELERATOR = "accelerator"
    SOFTWARE = "software"  # a GPU driver that runs on the processor
    SIMULATOR = "simulator"
