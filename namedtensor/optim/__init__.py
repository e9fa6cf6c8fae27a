"""Optimizers, learning-rate schedules and gradient clipping."""

from .algorithms import (
    SGD as SGD,
    Adagrad as Adagrad,
    Adam as Adam,
    AdamW as AdamW,
    Lion as Lion,
    Muon as Muon,
    RMSprop as RMSprop,
)
from .averaging import EMA as EMA
from .clipping import clip_grad_norm as clip_grad_norm
from .group import Group as Group
from .lbfgs import LBFGS as LBFGS
from .optimizer import Optimizer as Optimizer, State as State
from .plateau import ReduceOnPlateau as ReduceOnPlateau
from .schedules import (
    Cosine as Cosine,
    Schedule as Schedule,
    StepDecay as StepDecay,
    Warmup as Warmup,
)
