"""Graphs for the CPU, with the traps of CUDA's.

A capture runs the Python once and leaves every tensor as it was. A replay runs none of that
Python: it calls the recorded operators again, with the recorded numbers and on the recorded
memory. So a frozen number, a rebound tensor or a read from the device goes wrong as on a GPU.
It shows nothing of streams, memory or speed.
"""

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from blacksmith.trainable.runtime.graphs import CannotReplay, Graph, Graphs

aten = torch.ops.aten
DEPENDS_ON_NUMBERS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
INDEXING = {aten.index, aten.index_put, aten.index_put_}


def tensors_of(*values):
    return [leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def memory_of(tensor):
    return tensor.untyped_storage().data_ptr()


def needs_the_host(operator, args):
    if operator.overloadpacket in INDEXING:
        return any(index.dtype == torch.bool for index in tensors_of(args[1]))
    # CUDA's SVD reads its solver's verdict, and `lift_fresh` makes a tensor of Python's numbers.
    is_known = operator.overloadpacket in (aten._linalg_svd, aten.lift_fresh)
    return is_known or not DEPENDS_ON_NUMBERS.isdisjoint(operator.tags)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []
        self.inputs = {}  # memory from before the capture, with a copy of what it held
        self.own = {}  # memory that the work has asked for

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator.overloadpacket is aten.lift_fresh and not args[0].dim():  # as in `x[0] = 1`
            return self.__torch_dispatch__(
                aten.scalar_tensor.default, types, (args[0].item(),), {"dtype": args[0].dtype}
            )
        if needs_the_host(operator, args):
            raise CannotReplay("it waits for the device")
        given = {memory_of(tensor): tensor.untyped_storage() for tensor in tensors_of(args, kwargs)}
        for address in given.keys() - self.own.keys() - self.inputs.keys():
            self.inputs[address] = given[address], given[address].clone()
        result = operator(*args, **kwargs)
        outputs = [None if memory_of(t) in given else t.detach() for t in tensors_of(result)]
        made = [output for output in outputs if output is not None]
        self.own |= {memory_of(output): output.untyped_storage() for output in made}
        if made or (operator._schema.is_mutable and torch.Tag.inplace_view not in operator.tags):
            # These aliases keep the memory, whatever Python does with the tensors later.
            aliases = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
            self.calls.append((operator, *aliases, outputs))
        return result

    def replay(self):
        with torch.no_grad(), _disable_current_modes():  # a graph's kernels pass no dispatcher
            for operator, args, kwargs, outputs in self.calls:
                results = tensors_of(operator(*args, **kwargs))
                for output, result in zip(outputs, results, strict=True):
                    if output is not None:
                        output.copy_(result)


class RecordedGraphs(Graphs):
    def warm_up(self, work):
        return work(), False

    def capture(self, work, generators=()):
        draws = {source: source.get_state() for source in (torch.default_generator, *generators)}
        recorder = Recorder()
        try:
            with recorder:
                result = work()
        finally:
            for memory, held in recorder.inputs.values():
                memory.copy_(held)
            for source, state in draws.items():
                source.set_state(state)
        for memory in recorder.own.values():
            memory.fill_(255)  # NaN, since no kernel has run yet
        return Graph(recorder.replay, result)

    def release(self):
        pass
