"""An accelerator made of Python, for machines that have none.

A tensor on it wraps a CPU tensor, which does the arithmetic. As CUDA does, it refuses operations
that mix it with the CPU. It notes each operation at which a GPU's host would have to wait.

It rests on private parts of torch, and cannot be removed from a process. It shows nothing of
speed, memory, CUDA's rounding, autocast or torch.compile.
"""

import contextlib
import functools

import torch
from torch.utils import _pytree as pytree
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing

TYPE = "standin"
aten = torch.ops.aten
COPIES = {aten.copy_, aten._to_copy}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# Their result, or its shape, depends on the numbers.
READS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2}
READS |= {aten.allclose, aten.bincount, aten.unique_dim, aten.unique_consecutive}

WAITS = []  # the cause of each wait so far
GENERATORS = {}  # that were made for this device, by the address that kernels know them by


@contextlib.contextmanager
def host_waits():
    """Yields a list, which afterwards holds the cause of each wait within the block."""
    seen, before = [], len(WAITS)
    yield seen
    seen += WAITS[before:]


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        outer = cls._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, device=torch.device(TYPE, 0), **layout
        )
        outer.inner = inner
        return outer

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = dispatch(operator, *args, **kwargs)
        if not operator.is_view:
            return result
        return return_and_correct_aliasing(operator, args, kwargs, result)

    def _become(self, other):
        torch.Tensor.data.__set__(self, other)
        self.inner = other.inner

    data = property(lambda self: self.detach(), _become)  # `Module.to` assigns to it

    def __repr__(self):
        return f"DeviceTensor({self.inner})"

    def __format__(self, spec):
        return format(self.detach().cpu(), spec)

    def __deepcopy__(self, memo):
        duplicate = self.detach().clone().requires_grad_(self.requires_grad)
        if isinstance(self, torch.nn.Parameter):
            duplicate = torch.nn.Parameter(duplicate, self.requires_grad)
        memo[id(self)] = duplicate
        return duplicate

    def tolist(self):
        return self.cpu().tolist()


def is_on_host(value):
    return isinstance(value, torch.Tensor) and not isinstance(value, DeviceTensor)


def dispatch(operator, *args, **kwargs):
    packet = operator.overloadpacket
    goes_to_host = (kwargs.get("device") or torch.device(TYPE)).type != TYPE
    goes_to_host |= packet is aten.copy_ and is_on_host(args[0])
    refuse_mixed_devices(packet, args, kwargs)
    WAITS.extend(causes_of_waits(packet, args, kwargs, goes_to_host))

    outers = {}  # by the id of their inner tensors

    def unwrapped(value):
        if isinstance(value, DeviceTensor):
            outers[id(value.inner)] = value
            return value.inner
        return torch.device("cpu") if isinstance(value, torch.device) else value

    def wrapped(inner):
        outer = outers.get(id(inner)) if operator._schema.is_mutable else None
        if outer is None:
            return DeviceTensor(inner)
        if (outer.shape, outer.stride()) != (inner.shape, inner.stride()):
            outer.data = DeviceTensor(inner)
        return outer

    result = operator(*pytree.tree_map(unwrapped, args), **pytree.tree_map(unwrapped, kwargs))
    return result if goes_to_host else pytree.tree_map_only(torch.Tensor, wrapped, result)


def refuse_mixed_devices(packet, args, kwargs):
    """A copy may cross, and so may indices and single numbers that are only read."""
    if kwargs.get("generator") is not None and kwargs["generator"]._cdata not in GENERATORS:
        raise RuntimeError(f"{packet}: a CPU generator cannot draw on {TYPE}")
    if packet in COPIES:
        return
    read = [args[0], *args[2:]] if packet in INDEXING else [args, kwargs]
    written = [kwargs.get("out"), *(args[:1] if packet.__name__.endswith("_") else ())]
    strangers = [value for value in pytree.tree_leaves(read) if is_on_host(value) and value.dim()]
    if strangers or any(map(is_on_host, pytree.tree_leaves(written))):
        raise RuntimeError(f"{packet}: expected all tensors on one device, found {TYPE} and cpu")


def causes_of_waits(packet, args, kwargs, goes_to_host):
    if packet in READS:
        yield packet.__name__
    elif packet in COPIES:
        is_blocking = not (kwargs.get("non_blocking") or any(args[2:]))
        crosses = goes_to_host or (packet is aten.copy_ and is_on_host(args[1]))
        if is_blocking and crosses:
            yield "copy"
    elif packet in INDEXING:
        indices = [index for index in args[1] if index is not None]
        is_masked_fill = packet is not aten.index and len(indices) == 1 and args[2].dim() == 0
        for index in indices:
            if is_on_host(index):
                yield "index from the host"
            elif index.dtype == torch.bool and not is_masked_fill:
                yield "mask"


class DeviceModule(backend_registration._DummyBackendModule):
    """What `torch.cuda` is to CUDA. The global random state is the CPU's."""

    def synchronize(self, device=None):
        WAITS.append("synchronize")

    def manual_seed(self, seed):
        torch.default_generator.manual_seed(seed)

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


def serve_generators():
    """A backend in Python cannot make generators, so it gets the CPU's, and remembers which."""
    real = torch.Generator

    class Maker(type):
        def __instancecheck__(cls, instance):
            return isinstance(instance, real)

        def __call__(cls, device="cpu"):
            if torch.device(device).type != TYPE:
                return real(device)
            made = real()
            GENERATORS[made._cdata] = made
            return made

    torch.Generator = Maker("Generator", (), {})


@functools.cache
def _kernels():
    """Cached, since torch forgets a library's kernels when it is freed."""
    backend_registration._setup_privateuseone_for_python_backend(TYPE, DeviceModule())
    serve_generators()
    # No DeviceTensor takes part in these calls, so its own dispatch never sees them.
    library = torch.library.Library("aten", "IMPL")
    for maker in (aten.empty.memory_format, aten.empty_strided.default):
        library.impl(maker, functools.partial(dispatch, maker), "PrivateUse1")

    def copy_from(source, target, non_blocking=False):
        return dispatch(aten.copy_.default, target, source, non_blocking)

    library.impl("_copy_from", copy_from, "PrivateUse1")
    # Autocast may be switched on, and then changes nothing.
    fallbacks = torch.library.Library("_", "IMPL")
    fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    return library, fallbacks


def install():
    """Make this torch's accelerator, and return its device."""
    _kernels()
    return torch.device(TYPE)
