import collections
import copy
import dataclasses
import functools
import io
import logging
import pickle
import time
import types
import weakref

import numpy as np
import pytest

import namedtensor as nt
from namedtensor import nn
from tests.dims import Batch, Embed, Hidden, Seq, Vocab
from tests.training import MODES, Affine, Net, Tuned, batch, compiled, same_state


def weight():
    return nn.parameter(nt.randn(Embed(2)))


@dataclasses.dataclass(slots=True)
class Pair:
    left: object
    right: object


class Everything(nn.Module):
    def __init__(self):
        self.own = weight()
        self.blocks = [Affine(Embed(2), Hidden(2)), (weight(), None)]
        self.heads = {"a": weight(), "tied": self.own}
        self.pair = Pair(weight(), "text")
        self.counts = nt.tensor([1, 2], Embed)
        self()
        self._table = nt.ones(Seq(3))
        self.blocks[0].parent = self

    def __call__(self):
        self.activation = self.own * 2


PARAMETERS = ["own", "blocks.0.weight", "blocks.0.bias", "blocks.1.0", "heads.a", "pair.left"]


def test_a_module_finds_its_tensors():
    model = Everything()
    assert [key for key, _ in model.named_parameters()] == PARAMETERS
    assert model.parameters()[0] is model.own
    assert set(model.state_dict()) == {*PARAMETERS, "heads.tied", "counts"}
    assert model.modules() == [model, model.blocks[0]]


@pytest.mark.parametrize("wrap", [nt.compile, functools.partial, lambda layer: layer.__call__])
def test_a_wrapped_layer_is_trained_and_saved_as_a_bare_one(wrap):
    layers = [nn.Linear(Embed(2), Hidden(2)), nn.Dropout(), nn.LayerNorm(Hidden(2))]
    bare, model = nn.Sequential(*layers), nn.Sequential(*map(wrap, layers[:2]), layers[2])
    assert list(model.state_dict()) == list(bare.state_dict())
    assert list(map(id, model.parameters())) == list(map(id, bare.parameters()))
    model.eval()
    assert not layers[1].training
    bare.again, bare.itself = wrap(layers[0]), wrap(bare)
    assert list(bare.state_dict()) == list(model.state_dict())


def test_blocks_that_all_know_each_other_are_entered_once():
    model = nn.Sequential(*(Affine(Embed(2), Hidden(2)) for _ in range(30)))
    keys = list(model.state_dict())
    for block in model:
        block._peers = list(model)
    assert list(model.state_dict()) == keys
    assert len(model.eval().parameters()) == 60 and len(model.modules()) == 31


def test_public_references_with_too_many_paths_are_refused(monkeypatch):
    monkeypatch.setattr("namedtensor.nn.parameter_discovery._MOST_KEYS", 100)
    model = nn.Sequential(*(Affine(Embed(2), Hidden(2)) for _ in range(30)))
    for block in model:
        block.peers = list(model)
    with pytest.raises(ValueError, match="a name that starts with _"):
        model.state_dict()


def test_private_weights_are_saved_and_private_caches_are_not():
    inner = Tuned()
    inner._lookup = {"frozen": Affine(Embed(2), Hidden(2)).freeze().bias, "seen": nt.ones()}
    inner._compiled = nt.compile(nn.ReLU())
    inner._compiled._function.inside = [nt.ones(), nt.Generator(0)]
    inner._norm._cache, inner._random = nt.ones(), nt.Generator(0)
    inner._aliases = [inner.second, inner.second.bias, inner._gain]
    model = nn.Module()
    model._inner = inner
    norm = ["weight", "bias", "running_mean", "running_var", "num_batches_tracked"]
    assert set(model.state_dict()) == {f"_inner.{key}" for key in inner.state_dict()}
    assert [key for key in inner.state_dict() if key.startswith("_")] == [
        *(f"_norm.{name}" for name in norm),
        "_gain",
        "_lookup.frozen",
        "_compiled.inside.0",
        "_compiled.inside.1.state",
    ]


def test_a_private_key_gives_way_to_a_public_one_that_comes_later():
    model = nn.Module()
    model._early = layer = Affine(Embed(2), Hidden(2))
    model.late = layer
    assert list(model.state_dict()) == ["late.weight", "late.bias"]


def test_a_snapshot_must_have_the_private_weights():
    model = Tuned()
    public = {key: x for key, x in Tuned().state_dict().items() if not key.startswith("_")}
    with pytest.raises(nt.CheckpointError, match="_gain is missing"):
        model.load_state_dict(public)
    model.load_state_dict(model.state_dict() | public)
    assert nt.equal(model.first.bias, public["first.bias"])


def test_a_namespace_is_searched():
    model = nn.Module()
    model.heads = types.SimpleNamespace(left=weight())
    assert list(model.state_dict()) == ["heads.left"]


class Box:
    def __init__(self, inside):
        self.inside = inside

    def method(self, x):
        return x


class SlottedBox:
    __slots__ = ("inside",)
    __init__ = Box.__init__


@dataclasses.dataclass
class Settings:
    inside: dataclasses.InitVar[object]

    def __post_init__(self, inside):
        self.not_a_field = inside


class Wrapper(nn.Module):
    __init__ = Box.__init__


def in_an_array(held):
    array = np.empty(1, object)
    array[0] = held
    return array


HIDING = {
    "set": lambda held: {Box(held)} if isinstance(held, nt.NamedTensor) else {held},
    "closure": lambda held: lambda x: held(x),
    "default": lambda held: lambda x, held=held: held(x),
    "global": lambda held: eval("lambda x: held(x)", {"held": held}),
    "object": Box,
    "slots": SlottedBox,
    "nested": lambda held: Box({"a": [Box((held,))]}),
    "method": lambda held: Box(held).method,
    "partial": lambda held: functools.partial(print, end=held),
    "compiled": lambda held: nt.compile(lambda x: held(x)),
    "view": lambda held: {"a": held}.values(),
    "iterator": lambda held: reversed([held]),
    "key": lambda held: {Box(held): 0.5},
    "array": in_an_array,
    "dataclass": Settings,
    "twice": lambda held: Box(Wrapper(Box(held))),
}


@pytest.mark.parametrize("hide", HIDING.values(), ids=HIDING)
@pytest.mark.parametrize("make", [Net, lambda: Net().freeze(), weight])
def test_hidden_weights_are_refused_unless_they_have_a_key_too(hide, make):
    model, held = Net(), make()
    keys, model.first.extra = list(model.state_dict()), [hide(held)]
    for call in (model.parameters, model.state_dict, model.eval, lambda: model.to("cpu")):
        with pytest.raises(TypeError, match=r"Net: the attribute 'first\.extra\.0', a .* hides a"):
            call()
    assert model.training and repr(model).startswith("Net(")
    model._held_too = held
    assert [key for key in model.state_dict() if not key.startswith("_held_too")] == keys


@pytest.mark.parametrize("hide", HIDING.values(), ids=HIDING)
def test_a_hidden_layer_without_weights_follows_the_mode(hide):
    dropout = nn.Dropout()
    model = Wrapper(hide(dropout))
    assert not model.eval().state_dict() and not dropout.training


COLLECTIONS = {
    "list": list,
    "tuple": tuple,
    "deque": collections.deque,
    "set": lambda items: set(map(Box, items)),
    "dict": lambda items: dict(enumerate(items)),
    "ordered": lambda items: collections.OrderedDict(enumerate(items)),
    "array": lambda items: np.fromiter(items, object),
    "rows": lambda items: [[(item,)] for item in items],
    "chain": lambda items: functools.reduce(lambda rest, item: Box((item, rest)), items),
}


@pytest.mark.parametrize("collect", COLLECTIONS.values(), ids=COLLECTIONS)
def test_hidden_layers_are_found_at_any_position(collect):
    layer, dropout = Net(), nn.Dropout()
    for position in (0, 49, 50, 199, 200, 201, 499):
        items = [Box(i) for i in range(500)]
        items[position] = layer
        model = Wrapper(Box(collect(items)))
        for call in (model.parameters, model.parameters, model.state_dict):
            with pytest.raises(TypeError, match="hides a Net"):
                call()
        items[position] = dropout
        model.inside = Box(collect(items))
        assert not model.eval().training and not dropout.training
        assert model.train().training and dropout.training


def test_the_search_ends_on_cycles_and_on_rows_that_know_their_data_set():
    data = Box([])
    data.inside += [Box(data) for _ in range(5000)]
    data.inside[9].inside = [[]]
    data.inside[9].inside[0].append(data.inside[9].inside)
    assert not Wrapper(data).state_dict()


def test_a_data_set_is_searched_again_when_it_may_have_gained_weights():
    older, data = Net(), Box([[i] for i in range(1000)])
    model = Wrapper(data)
    assert not model.parameters()
    data.inside[700] = newer = Net()
    with pytest.raises(TypeError, match="hides a Net"):
        model.parameters()
    data.inside[700] = None
    assert not model.parameters() and newer.parameters()
    data.inside[700] = older
    with pytest.raises(TypeError, match="hides a Net"):
        model.state_dict()


def test_parameters_does_not_walk_a_growing_data_set_on_every_step():
    model = Net()
    model.first.data = data = Box([Box([i]) for i in range(50_000)])

    def seconds():
        data.inside.append(Box([0]))
        began = time.process_time()
        assert len(model.parameters()) == 4 and len(model.first.parameters()) == 2
        return time.process_time() - began

    assert seconds() > 10 * min(seconds() for _ in range(5))


def test_the_search_does_not_leave_the_model_through_a_stream_a_logger_or_globals():
    stream, logger, other = io.StringIO(), logging.Logger("training"), Net()
    stream.notebook = logger.notebook = Box(other)
    assert not Wrapper(Box([stream, logger, {"__builtins__": {}, "other": other}])).parameters()


def test_hidden_layers_may_refer_to_each_other():
    first, second = nn.Dropout(), nn.Dropout()
    first.rates, second.rates = {second: 0.5}, {first: 0.5}
    assert len(Wrapper({first}).modules()) == 3


def test_what_belongs_to_others_may_be_referred_to():
    model, teacher, constant = Net(), Net(), nt.ones(Embed(2))
    keys, second = list(model.state_dict()), model.second
    model.first.hook = lambda x: model(x) + second(x) + constant
    model.trainer = Box([model, nt.optim.SGD(teacher.parameters())])
    model.teacher, model.data = weakref.proxy(teacher), Box([[i] for i in range(10_000)])
    assert list(model.eval().state_dict()) == keys and teacher.training
    del teacher
    assert "teacher" not in repr(model)
    assert len(model.first.train().parameters()) == 2 and not model.second.training


def test_a_parameter_of_the_class_is_refused():
    with pytest.raises(TypeError, match=r"class Shared: the parameter up\.weight belongs"):

        class Shared(nn.Module):
            up = nn.Linear(Embed(2), Hidden(2))


def test_a_dropout_of_the_class_is_refused():
    with pytest.raises(TypeError, match="the Dropout drop belongs to the class"):

        class Shared(nn.Module):
            activation, drop = nn.ReLU(), nn.Dropout()


def test_slots_are_attributes_too():
    @dataclasses.dataclass(slots=True)
    class Slotted(nn.Module):
        scale: object

    assert list(Slotted(weight()).eval().state_dict()) == ["scale"]


def test_a_positional_tensor_is_a_buffer():
    model, other = Net(), Net()
    model.table, other.table = nt.Tensor([1.0, 2.0]), nt.Tensor([0.0, 0.0])
    other.astype(nt.Float64).load_state_dict(model.state_dict())
    assert other.table.dtype is nt.Float64 and other.table.numpy().tolist() == [1, 2]


def test_conversion_keeps_objects_sharing_and_gradients(device):
    model = Everything()
    own, before = model.own, model.own.numpy()
    (own * 3).sum().backward()
    assert model.astype(nt.Float64).to(device) is model
    assert model.own is own is model.heads["tied"]
    assert (own.dtype, model._table.dtype, model.counts.dtype) == (nt.Float64, nt.Float64, nt.Int64)
    assert own.device == model._table.device == model.counts.device == device
    np.testing.assert_array_equal(own.numpy(), before)
    own.sum().backward()
    assert own.grad.dtype is nt.Float64 and own.grad.tolist() == [4.0, 4.0]


def test_modes_reach_every_module():
    model = Everything()
    assert model.training and not model.eval().blocks[0].training
    assert model.train().blocks[0].training


def test_a_frozen_module_is_saved_but_not_trained():
    model = Net()
    model.first.freeze()
    model(batch()).sum().backward()
    assert [w.requires_grad for w in model.parameters()] == [False, False, True, True]
    assert model.first.weight.grad is None and "first.weight" in model.state_dict()
    assert model.second.weight.grad is not None
    model.zero_grad()
    assert model.second.weight.grad is None


DUPLICATES = [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]


@pytest.mark.parametrize("duplicate", [lambda x: x, *DUPLICATES])
def test_frozen_weights_stay_parameters_and_buffers_stay_buffers(duplicate):
    model = Everything()
    model.mean, model.late = nt.zeros(Embed(2)), [nt.ones(Embed(2), requires_grad=True)]
    model = duplicate(model.freeze()).astype(nt.BFloat16)
    assert [key for key, _ in model.named_parameters()] == [*PARAMETERS, "late.0"]
    assert {(w.dtype, w.requires_grad) for w in model.parameters()} == {(nt.BFloat16, False)}
    assert all(w.requires_grad for w in model.unfreeze().parameters())
    assert not model.mean.requires_grad
    (model.own * model.heads["tied"]).sum().backward()
    assert model.unfreeze().own.grad.tolist() == (2 * model.own).tolist()


@pytest.mark.parametrize("mode", MODES)
def test_a_frozen_average_follows_its_model(mode):
    model, average = Net(), Net().freeze()
    start, end = average.state_dict(), model.state_dict()

    @nt.no_grad()
    def update():
        for ours, theirs in zip(average.parameters(), model.parameters(), strict=True):
            ours.mul_(0.5).add_(0.5 * theirs)

    update = compiled(update, mode)
    for _ in range(3):
        update()
    for key, found in average.state_dict().items():
        assert nt.allclose(found, start[key] / 8 + end[key] * 7 / 8, atol=1e-6)


@pytest.mark.parametrize("half", [nt.BFloat16, nt.Float16])
def test_astype_narrows_no_buffer_below_float32(half):
    model = nn.Sequential(nn.BatchNorm(Embed(4)), nn.Linear(Embed(4), Hidden(2)))
    model._times = nt.tensor([100_000.0, 100_001.0], Seq, dtype=nt.Float64)
    model.small = nt.ones(dtype=nt.BFloat16)
    exact, x = copy.deepcopy(model), batch().astype(half)
    model.astype(half)
    assert model._times.dtype is nt.Float32 and model._times.tolist() == [100_000, 100_001]
    assert model.small.dtype is nt.BFloat16 and {w.dtype for w in model.parameters()} == {half}
    for training in (True, False):
        y, expected = model.train(training)(x), exact.train(training)(x.astype(nt.Float32))
        assert y.dtype is half and nt.allclose(y.astype(nt.Float32), expected, atol=0.05)
    assert nt.allclose(model[0].running_var, exact[0].running_var)
    assert model.astype(nt.Float64).small.dtype is model._times.dtype is nt.Float64


REARRANGEMENTS = {
    "T": lambda w: w.T,
    "rename": lambda w: w.rename(Vocab, Hidden),
    "permute": lambda w: w.permute(Embed, Vocab),
    "flatten": lambda w: w.flatten(Vocab, Embed, into=Hidden),
    "chain": lambda w: w.T.rename(Vocab, Hidden).unflatten(Hidden, into=(Seq(2), Batch)),
}
SOURCES = {
    "trained": lambda table: table,
    "frozen": nn.Module.freeze,
    "copied": lambda table: copy.deepcopy(table).freeze(),
    "converted": lambda table: table.astype(nt.Float64),
}


@pytest.mark.parametrize("gradients", [lambda f: f, nt.no_grad()], ids=["taped", "no_grad"])
@pytest.mark.parametrize("prepare", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize("view", REARRANGEMENTS.values(), ids=REARRANGEMENTS)
def test_a_tie_through_a_view_is_refused(view, prepare, gradients):
    table, head = prepare(nn.Embedding(Vocab(4), Embed(2))), nn.Linear(Embed(2), Vocab(4))
    tied, before = gradients(view)(table.weight), head.weight
    for name, value in [("weight", tied), ("_new", tied), ("nested", {"a": [1, (tied,)]})]:
        with pytest.raises(TypeError, match=rf"Linear: {name}\S* is a view of a parameter"):
            setattr(head, name, value)
    assert head.weight is before
    head.later = []
    head.later.append(tied)
    for call in (head.parameters, head.state_dict, lambda: head.load_state_dict({})):
        with pytest.raises(TypeError, match=r"later\.0 is a view of a parameter"):
            call()
    head.later[0], head.weight = tied.clone(), table.weight
    assert head.parameters()[0] is table.weight


@pytest.mark.parametrize("size", [4, 40_000])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_slice_of_a_parameter_is_refused_as_a_weight(frozen, size):
    table, head = nn.Embedding(Vocab(size), Embed(2)), nn.Linear(Embed(2), Vocab(3))
    with nt.no_grad():
        table.weight *= 2
    part = (table.freeze() if frozen else table).weight[Vocab, 1:4]
    for assign in (lambda: setattr(head, "weight", part), lambda: Wrapper([part])):
        with pytest.raises(TypeError, match="is a view of a parameter"):
            assign()


def test_a_tie_that_had_to_copy_is_refused():
    w = nn.parameter(nt.ones(Vocab(4), Embed(2)))
    for tied in (w.flatten(Embed, Vocab, into=Hidden), w.T.contiguous()):
        with pytest.raises(TypeError, match="is a view of a parameter"):
            Wrapper(tied)


class Remembering(Net):
    def __init__(self):
        super().__init__()
        self.anchor, self._best = self.first.weight.detach(), self.first.state_dict()
        self.mask = nt.ones(Seq(4), Embed(4)).rename(Seq, Hidden)

    def __call__(self, x):
        self._input, self._hidden = x.T, [self.first(x).rename(Hidden, Seq)]
        self._state = nt.broadcast(self.second.bias, x)[0]
        self._row, self._same = self.first.weight[Hidden, 0], self.first.bias.astype(x.dtype)
        return self.second(self._hidden[0].rename(Seq, Hidden)) + self._state + self._row


@pytest.mark.parametrize("mode", MODES[:2])
def test_activations_and_snapshots_may_be_kept(mode):
    model = Remembering()
    anchor, optimizer = model.anchor.tolist(), nt.optim.SGD(model.parameters(), lr=0.01)

    def step(x):
        model.zero_grad()
        model(x).square().mean().backward()
        assert len(model.parameters()) == 4
        optimizer.step()

    step = compiled(step, mode)
    for size in (1, 6, 6, 6):
        step(batch(size))
        with nt.no_grad():
            model(batch(size))
        assert len(model.state_dict()) == 6
    assert model.anchor.tolist() == anchor != model.first.weight.tolist()


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_a_copy_keeps_its_sharing_to_itself(duplicate):
    model = Everything()
    other = duplicate(model)
    assert other.own is other.heads["tied"] and other.own is not model.own
    assert [key for key, _ in other.named_parameters()] == PARAMETERS


def test_a_snapshot_never_changes_and_refuses_writes():
    model, other = Net(), Net()
    snapshot, values = model.state_dict(), model.first.bias.tolist()
    other.load_state_dict(snapshot)
    with nt.no_grad():
        model.first.bias += 1
        other.first.bias += 2
    assert snapshot["first.bias"].tolist() == values
    with pytest.raises(nt.WriteError):
        snapshot["first.bias"][Hidden, 0] = 1.0


def test_loading_aligns_by_name():
    model, other = Net(), Net()
    state = model.state_dict()
    other.load_state_dict(state | {"first.weight": state["first.weight"].permute(Embed, Hidden)})
    assert same_state(model, other)


def test_arrays_load_only_by_position_and_are_copied():
    model, other = Net(), Net()
    arrays = {key: x.numpy(copy=True) for key, x in model.state_dict().items()}
    with pytest.raises(nt.DimError, match="by_position=True"):
        other.load_state_dict(arrays)
    other.load_state_dict(arrays, by_position=True)
    arrays["first.bias"][:] = 7
    assert same_state(model, other)


def test_loading_lists_every_mismatch_and_changes_nothing():
    model = Net()
    before, state = model.state_dict(), Net().state_dict()
    state["first.weight"] = nt.ones(Batch(4), Embed(4))
    state["first.bias"] = nt.ones(Hidden(5), dtype=nt.Float64)
    state["third"] = state.pop("second.bias")
    with pytest.raises(nt.CheckpointError) as caught:
        model.load_state_dict(state)
    assert str(caught.value).splitlines()[1:] == [
        "  first.weight has dims [Batch, Embed], not [Hidden, Embed].",
        "  first.bias has [Hidden(5)], not [Hidden(4)].",
        "  first.bias is Float64, which Float32 would round. Load it into Float64 tensors, and "
        "call astype(Float32) afterwards.",
        "  second.bias is missing.",
        "  third is not expected.",
    ]
    assert same_state(model, before)


def test_a_shared_weight_needs_one_key_and_refuses_two_values():
    model, state = Everything(), Everything().state_dict()
    with pytest.raises(nt.CheckpointError, match=r"heads\.tied differs from own"):
        model.load_state_dict(state | {"own": nt.ones(Embed(2))})
    del state["own"]
    model.load_state_dict(state)
    assert model.own.tolist() == state["heads.tied"].tolist()


def test_a_parameter_is_independent_of_its_source():
    source = nt.ones(Batch(2), Embed(2), requires_grad=True)
    w = nn.parameter(source[Batch, 0])
    w.sum().backward()
    with nt.no_grad():
        w[Embed, 0] = 5.0
    assert (w.tolist(), w.grad.tolist(), source.grad) == ([5.0, 1.0], [1.0, 1.0], None)


def test_repr_shows_dims():
    assert repr(Net(3)).splitlines() == [
        "Net(",
        "  first=Affine(weight=Float32[Hidden(3), Embed(4)], bias=Float32[Hidden(3)]),",
        "  second=Affine(weight=Float32[Embed(4), Hidden(3)], bias=Float32[Embed(4)]),",
        ")",
    ]
    assert "parent=..." in repr(Everything())


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nn.parameter(np.ones(2)), TypeError, "takes a named tensor"),
        (lambda: nn.parameter(nt.tensor(1)), nt.DTypeError, "Int64, which has no gradient"),
        (lambda: Net().astype(nt.Int32), nt.DTypeError, "floating dtype"),
        (lambda: Net().astype("float64"), nt.DTypeError, "floating dtype"),
        (lambda: Net().to(nt.Float64), nt.DeviceError, r"to\(\): .* use astype"),
        (lambda: Net().to("gpu"), nt.DeviceError, "not a device"),
        (lambda: Net().load_state_dict("model.safetensors"), TypeError, "nt.restore"),
        (lambda: Net().load_state_dict(Net(5).state_dict()), nt.SizeError, r"Hidden\(5\)"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("make", [lambda w: w.T.clone(), lambda w: w * 0.5], ids=["copy", "scaled"])
def test_a_weight_computed_from_another_runs_but_is_never_left_out_of_a_file(make, tmp_path):
    first, second = (nn.Linear(Embed(2), Embed(2)) for _ in range(2))
    model, x = nn.Sequential(first, second), nt.ones(Embed(2))
    nt.save(path := tmp_path / "model", model)
    second.bias = make(first.bias)
    model(x).sum().backward()
    for call in (nt.save, nt.restore):
        with pytest.raises(TypeError, match=r"1\.bias was computed from a parameter"):
            call(path, model)
    for fix in (nn.parameter, lambda x: x.detach().clone()):
        second.bias = fix(make(first.bias))
        assert "1.bias" in model.state_dict()


def test_a_frozen_weight_takes_no_write_that_would_pass_gradients():
    teacher, student = nn.RMSNorm(Embed(2)).freeze(), nn.RMSNorm(Embed(2))
    with pytest.raises(nt.WriteError, match="frozen parameter"):
        teacher.weight.add_(student.weight)
    assert (teacher.weight.tolist(), teacher.weight.requires_grad) == ([1, 1], False)


def test_a_frozen_weight_is_not_missed_in_a_closure():
    weight = nn.RMSNorm(Embed(2)).freeze().weight
    with pytest.raises(TypeError, match="hides a parameter"):
        nn.Sequential(lambda x: x * weight).state_dict()


def test_named_modules_and_buffers_list_a_shared_one_once():
    norm = nn.BatchNorm(Embed(2)).freeze()
    model = nn.Sequential(norm, nn.Sequential(nn.ReLU(), norm))
    assert [key for key, _ in model.named_modules()] == ["", "0", "1", "1.0"]
    expected = norm.running_mean, norm.running_var, norm.num_batches_tracked
    assert [*map(id, model.buffers())] == [*map(id, expected)]
