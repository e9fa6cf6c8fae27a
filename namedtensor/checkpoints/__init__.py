"""Saving and restoring training state as safetensors files, and reading anyone's such file."""

from .reading import Checkpoint as Checkpoint
from .state import restore as restore, save as save
