"""Data-parallel training over a named dim, on MPI and NCCL."""

from .world import World as World, init as init
