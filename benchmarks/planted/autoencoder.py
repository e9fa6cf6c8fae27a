"""Train a variational autoencoder on binary images, and decode draws from its prior."""

import namedtensor as nt
from namedtensor import Dim, Float32, NamedTensor, nn, optim


class Batch(Dim): ...
class Height(Dim): ...
class Width(Dim): ...
class Pixel(Dim): ...
class Hidden(Dim): ...
class Latent(Dim): ...


Flat = NamedTensor[Float32, Batch, Pixel]
Code = NamedTensor[Float32, Batch, Latent]
SIDE, LATENT = 8, 4


class Vae(nn.Module):
    def __init__(self) -> None:
        self.encoder = nn.Sequential(
            nn.Linear(Pixel(SIDE * SIDE), Hidden(32)),
            nn.ReLU(),
            nn.Linear(Hidden(32), Latent(2 * LATENT)),
        )
        self.decoder = nn.Sequential(
            nn.Linear(Latent(LATENT), Hidden(32)),
            nn.ReLU(),
            nn.Linear(Hidden(32), Pixel(SIDE * SIDE)),
        )

    def encode(self, x: Flat) -> tuple[Code, Code]:
        mean, log_variance = self.encoder(x).split(Latent, 2)
        return mean, log_variance


def negative_elbo(model: Vae, x: Flat) -> NamedTensor[Float32]:
    mean, log_variance = model.encode(x)
    code = mean + nt.randn_like(mean) * (0.5 * log_variance).exp()
    errors = nn.binary_cross_entropy_with_logits(model.decoder(code), x, reduction="none")
    divergence = 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum(Latent)
    return (errors.sum(Pixel) + divergence).mean()


nt.seed(0)
images = (nt.rand(Batch(96), Height(SIDE), Width(SIDE)) < 0.3).astype(Float32)
model = Vae()
optimizer = optim.Adam(model.parameters(), lr=0.01)
for epoch in range(4):
    losses = []
    for batch in images.split(Batch, 3):
        loss = negative_elbo(model, batch.flatten(Height, Width, into=Pixel))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"epoch {epoch}: loss {sum(losses) / len(losses):.4f}")

with nt.no_grad():
    drawn = model.decoder(nt.randn(Batch(6), Latent(LATENT))).sigmoid()
    pictures = drawn.unflatten(Pixel, into=(Height(SIDE), Width))
    print(f"ink in the top row: {pictures[Height, 0].mean().item():.5f}")
