"""The layers of a U-Net, and losses over its channels."""

from typing import assert_type

import namedtensor as nt
from namedtensor import Float32, NamedTensor, nn
from tests.dims import Batch, Channel, Height, Hidden, Seq, Width

image = nt.randn(Batch(2), Channel(4), Height(3), Width(3))
norm = nn.GroupNorm(Channel(4), groups=2, over=(Height, Width))
up = nn.ConvTranspose2d(Channel(4), Hidden(2), over=(Height, Width), kernel=2, stride=2)
block = nn.Sequential(norm, nn.SiLU(), up, nn.LeakyReLU(0.2))

assert_type(block(image), NamedTensor[Float32, Batch, Hidden, Height, Width])
assert_type(up.weight, NamedTensor[Float32, Channel, Hidden, Height, Width])
assert_type(norm.bias, NamedTensor[Float32, Channel])
block(block(image))  # error: GroupNorm(): the input has [Batch, Hidden, Height, Width]
norm(image.sum(Width))  # error: GroupNorm(): the input has [Batch, Channel, Height]
nn.GroupNorm(Channel(4), 2, over=Seq)(image)  # error: GroupNorm(): the input has [Batch, Channel, Height, Width]
nn.GroupNorm(Channel(4), 3, over=Seq)  # run-time error: GroupNorm(Channel): Channel(4) does not split into 3
nn.Conv1d(Channel(4), Hidden(2), Seq, stride=2, padding="same")  # run-time error: Conv1d(Channel, Hidden): padding is 'same'
nn.ConvTranspose1d(Channel(4), Hidden(2), Seq, output_padding=1)  # run-time error: ConvTranspose1d(Channel, Hidden): padding must
nn.SiLU()(nt.arange(Seq(2)))  # error: SiLU(): the input is Int64

shares = image.softmax(Channel)
assert_type(nn.cross_entropy(image, shares, over=Channel, reduction="none"), NamedTensor[Float32, Batch, Height, Width])
assert_type(nn.kl_div(image, shares, over=Channel), NamedTensor[Float32])
nn.cross_entropy(image, shares, over=Channel, weight=nt.ones(Seq(4)))  # error: cross_entropy(over=Channel): `weight` has [Seq]
nn.kl_div(image, shares.sum(Batch), over=Channel)  # error: kl_div(over=Channel): `log_q` has
nn.binary_cross_entropy_with_logits(image, shares, pos_weight=nt.ones(Seq(4)))  # error: binary_cross_entropy_with_logits(): `logits` has
