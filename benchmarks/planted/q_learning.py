"""Deep Q-learning from a replay buffer, with a target network."""

import copy
from dataclasses import dataclass

import namedtensor as nt
from namedtensor import Bool, Dim, Float32, Int64, NamedTensor, nn, optim


class Batch(Dim): ...
class Slot(Dim): ...
class Feature(Dim): ...
class Hidden(Dim): ...
class Action(Dim): ...


FEATURES, ACTIONS, CAPACITY, DISCOUNT = 6, 3, 200, 0.95


@dataclass
class Replay:
    states: NamedTensor[Float32, Slot, Feature]
    actions: NamedTensor[Int64, Slot]
    rewards: NamedTensor[Float32, Slot]
    following: NamedTensor[Float32, Slot, Feature]
    done: NamedTensor[Bool, Slot]


class Values(nn.Module):
    """A duelling network: the state's value, and each action's advantage."""

    def __init__(self) -> None:
        self.body = nn.Linear(Feature(FEATURES), Hidden(32))
        self.value = nn.parameter(nt.zeros(Hidden(32)))
        self.advantage = nn.Linear(Hidden(32), Action(ACTIONS))

    def __call__(
        self, states: NamedTensor[Float32, Batch, Feature]
    ) -> NamedTensor[Float32, Batch, Action]:
        hidden = self.body(states).relu()
        advantage = self.advantage(hidden)
        return advantage - advantage.mean(Action) + hidden @ self.value


def explore() -> Replay:
    states = nt.randn(Slot(CAPACITY), Feature(FEATURES))
    actions = nt.randint(Slot(CAPACITY), high=ACTIONS)
    following = 0.9 * states + 0.1 * (actions - 1).astype(Float32)
    return Replay(
        states, actions, -following.norm(Feature), following, nt.rand(Slot(CAPACITY)) < 0.1
    )


def error(online: Values, target: Values, replay: Replay) -> NamedTensor[Float32]:
    chosen = nt.randint(Batch(32), high=CAPACITY)
    taken = online(replay.states[Slot, chosen])[Action, replay.actions[Slot, chosen]]
    with nt.no_grad():
        best = target(replay.following[Slot, chosen]).max(Action)
        wanted = replay.rewards[Slot, chosen] + DISCOUNT * best * ~replay.done[Slot, chosen]
    return nn.huber_loss(taken, wanted)


nt.seed(0)
online = Values()
target = copy.deepcopy(online).freeze()
replay = explore()
optimizer = optim.Adam(online.parameters(), lr=0.01)
for step in range(1, 31):
    loss = error(online, target, replay)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        target.load_state_dict(online.state_dict())
        print(f"step {step}: loss {loss.item():.5f}")
