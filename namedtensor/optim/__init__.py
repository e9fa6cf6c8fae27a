"""Optimizers, learning-rate schedules and gradient clipping."""

from .algorithms import SGD as SGD, Adam as Adam, AdamW as AdamW
from .clipping import clip_grad_norm as clip_grad_norm
from .group import Group as Group
from .optimizer import Optimizer as Optimizer
from .schedules import (
    Cosine as Cosine,
    Schedule as Schedule,
    StepDecay as StepDecay,
    Warmup as Warmup,
)
