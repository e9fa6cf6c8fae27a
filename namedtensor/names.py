"""Common dims, so that modules by different people fit together without a `rename`.

>>> from namedtensor.names import Batch, Rgb
>>> nt.zeros(Batch(2), Rgb).shape
(Batch(2), Rgb(3))
"""

from .dims import Dim


class Batch(Dim):
    """The examples that are processed together."""


class Sample(Dim):
    """The examples of a whole data set, or draws from a distribution."""


class Feature(Dim):
    """The measurements of one example."""


class Label(Dim):
    """The classes that a classifier chooses among."""


class Seq(Dim):
    """The positions in a sequence."""


class Key(Dim):
    """The positions that are attended to."""


class Time(Dim):
    """The steps of a time series or a simulation."""


class Vocab(Dim):
    """The tokens that a model knows."""


class Heads(Dim):
    """The heads of attention."""


class Head(Dim):
    """The features within one head."""


class Embed(Dim, factors=(Heads, Head)):
    """The features of a position. They split into `Heads` and then `Head`."""


class Hidden(Dim):
    """The features inside a layer."""


class Channel(Dim):
    """The features of a pixel."""


class Rgb(Dim, size=3):
    """Red, green and blue."""


class Height(Dim):
    """The rows of an image, from the top."""


class Width(Dim):
    """The columns of an image, from the left."""


class Row(Dim):
    """The rows of a matrix or a grid."""


class Col(Dim):
    """The columns of a matrix or a grid."""


class Kept(Dim):
    """What is left after a selection, as by `topk` or `select`."""
