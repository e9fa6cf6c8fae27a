"""Train a denoising diffusion model with a small U-Net, then draw from it."""

import namedtensor as nt
from namedtensor import Dim, Float32, Int64, NamedTensor, nn, optim


class Batch(Dim): ...
class Channel(Dim): ...
class Height(Dim): ...
class Width(Dim): ...
class Level(Dim): ...


Images = NamedTensor[Float32, Batch, Channel, Height, Width]
PLANE, LEVELS, SIDE = (Height, Width), 10, 8


class Unet(nn.Module):
    def __init__(self, width: int) -> None:
        self.level = nn.Embedding(Level(LEVELS), Channel(width))
        self.enter = nn.Conv2d(Channel(1), Channel(width), over=PLANE, padding=1)
        self.down = nn.Conv2d(Channel(width), Channel(2 * width), over=PLANE, padding=1, stride=2)
        self.leave = nn.Conv2d(Channel(3 * width), Channel(1), over=PLANE, padding=1)

    def __call__(self, x: Images, level: NamedTensor[Int64, Batch]) -> Images:
        fine = (self.enter(x) + self.level(level)).silu()
        coarse = self.down(fine).silu()
        enlarged = coarse.repeat_interleave(Height, 2).repeat_interleave(Width, 2)
        return self.leave(nt.concat([fine, enlarged], Channel))


betas = nt.linspace(0.01, 0.3, Level(LEVELS))
kept = (1 - betas).log().cumsum(Level).exp()


def denoising_loss(model: Unet, clean: Images) -> NamedTensor[Float32]:
    level = nt.randint(clean.size(Batch), high=LEVELS)
    noise, share = nt.randn_like(clean), kept[Level, level]
    noisy = clean * share.sqrt() + noise * (1 - share).sqrt()
    return nn.mse_loss(model(noisy, level), noise)


def draw(model: Unet, count: Batch) -> Images:
    x = nt.randn(count, Channel(1), Height(SIDE), Width(SIDE))
    for level in reversed(range(LEVELS)):
        beta, noise = betas[Level, level], model(x, nt.full(level, count))
        x = (x - beta / (1 - kept[Level, level]).sqrt() * noise) / (1 - beta).sqrt()
        if level > 0:
            x = x + beta.sqrt() * nt.randn_like(x)
    return x


nt.seed(0)
data = nt.randn(Batch(16), Channel(1), Height(SIDE), Width(SIDE)).cumsum(Width).tanh()
model = Unet(width=8)
optimizer = optim.Adam(model.parameters(), lr=0.01)
for _ in range(10):
    loss = denoising_loss(model, data)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.5f}")

with nt.no_grad():
    print(f"spread of the draws: {draw(model, Batch(4)).std().item():.5f}")
