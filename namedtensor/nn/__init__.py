"""Modules, layers and losses."""

from .module import Module as Module, parameter as parameter
