"""The primitives, by family, and the functions that build expressions from them.

Operands broadcast as in NumPy and must already share a dtype and a device: names, promotion and
the checking of users' input belong to the layers above.
"""

# Whoever builds an expression needs its operators.
from . import pointwise as pointwise, polar as polar
