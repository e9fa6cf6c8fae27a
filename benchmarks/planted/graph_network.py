"""Classify the nodes of a graph by passing messages along its edges."""

import numpy as np

import namedtensor as nt
from namedtensor import Dim, Float32, Int64, NamedTensor, nn, optim


class Node(Dim): ...
class Edge(Dim): ...
class Feature(Dim): ...
class Hidden(Dim): ...
class Label(Dim): ...


States = NamedTensor[Float32, Node, Hidden]
Ends = NamedTensor[Int64, Edge]
NODES, EDGES, CLASSES = 40, 160, 4


class Passing(nn.Module):
    def __init__(self, hidden: Hidden) -> None:
        self.message = nn.Linear(hidden, hidden)
        self.combine = nn.Linear(Hidden(2 * hidden), hidden)

    def __call__(self, states: States, senders: Ends, receivers: Ends) -> States:
        messages = self.message(states)[Node, senders]
        total = nt.zeros_like(states).index_add(Node, receivers, messages)
        degree = receivers.bincount(states.size(Node)).clip(min=1).astype(Float32)
        return self.combine(nt.concat([states, total / degree], Hidden)).relu()


class Network(nn.Module):
    def __init__(self) -> None:
        self.embed = nn.Linear(Feature(10), Hidden(16))
        self.rounds = [Passing(Hidden(16)) for _ in range(2)]
        self.classify = nn.Linear(Hidden(16), Label(CLASSES))

    def __call__(
        self, features: NamedTensor[Float32, Node, Feature], senders: Ends, receivers: Ends
    ) -> NamedTensor[Float32, Node, Label]:
        states = self.embed(features)
        for passing in self.rounds:
            states = passing(states, senders, receivers)
        return self.classify(states)


nt.seed(0)
random = np.random.default_rng(0)
edges = random.integers(0, NODES, (EDGES, 2))
senders = nt.tensor(edges[:, 0], Edge, dtype=Int64)
receivers = nt.tensor(edges[:, 1], Edge, dtype=Int64)
labels = nt.tensor(np.arange(NODES) % CLASSES, Node, dtype=Int64)
features = nt.randn(Node(NODES), Feature(10)) + labels.astype(Float32)
training = nt.arange(Node(30))

model = Network()
optimizer = optim.Adam(model.parameters(), lr=0.02)
for epoch in range(1, 21):
    logits = model(features, senders, receivers)
    loss = nn.cross_entropy(logits[Node, training], labels[Node, training], over=Label)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if epoch % 10 == 0:
        right = logits.argmax(Label)[Node, 30:] == labels[Node, 30:]
        print(f"epoch {epoch}: loss {loss.item():.5f}, accuracy {right.mean().item():.2f}")
