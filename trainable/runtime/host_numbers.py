"""Numbers that change between steps, in a form that a graph does not freeze.

While a step is captured, the batch's number and the coins are `HostNumber`s, and so is whatever
follows from them, such as the rates and a ramped ε. Each knows its formula. If Python compares one,
the graph serves only the steps with the same outcome. If a tensor operation gets one, it reads a
cell on the device, which is filled before each replay. Any other use ends the capture.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from blacksmith.trainable.runtime.graphs import CannotReplay

_MOST_CELLS = 2048
# Their `alpha` takes no tensor. `addcmul` rounds as they do.
_SCALED_SUMS = {"add": ("addcmul", 1), "add_": ("addcmul_", 1)}
_SCALED_SUMS |= {"sub": ("addcmul", -1), "sub_": ("addcmul_", -1)}


class Moment(NamedTuple):
    """All that the host tells one step of an epoch, and not the others."""

    number: int  # of the batch
    coin: Callable[[int], float]  # the step's first, second and further coins, from 0


Formula = Callable[[Moment], Any]


class Trace:
    """What a captured step has made of its moment."""

    def __init__(self, moment: Moment, device: torch.device) -> None:
        self.moment = moment  # of the capture
        self.coins = 0  # drawn by the step
        self._branches: list[tuple[Formula, bool]] = []
        self._formulas: list[Formula] = []  # of the cells in use
        self._cells = torch.zeros(_MOST_CELLS, dtype=torch.float64, device=device)
        self._cells_in_use = self._cells[:0]
        self._preparations: list[Formula] = []

    def number(self) -> Any:
        """Return what stands for the batch's number."""
        return HostNumber(self, lambda moment: moment.number)

    def coin(self) -> Any:
        """Return what stands for the step's next coin."""
        place = self.coins
        self.coins += 1
        return HostNumber(self, lambda moment: moment.coin(place))

    def branch(self, condition: Formula) -> bool:
        outcome = bool(condition(self.moment))
        self._branches.append((condition, outcome))
        return outcome

    def cell(self, formula: Formula) -> Tensor:
        self._formulas.append(formula)
        self._cells_in_use = self._cells[: len(self._formulas)]
        return self._cells[len(self._formulas) - 1]

    def before_each_replay(self, preparation: Formula) -> None:
        self._preparations.append(preparation)

    def fits(self, moment: Moment) -> bool:
        """Return whether the step's Python would take the same path at that moment."""
        return all(bool(condition(moment)) == outcome for condition, outcome in self._branches)

    def send(self, moment: Moment) -> None:
        """Give the device that moment's numbers, without waiting for its earlier steps."""
        for preparation in self._preparations:
            preparation(moment)
        values = [formula(moment) for formula in self._formulas]
        on_host = torch.tensor(values, dtype=torch.float64, pin_memory=self._cells.is_cuda)
        self._cells_in_use.copy_(on_host, non_blocking=True)


def _operation(compute: Callable[[Any, Any], Any], is_comparison: bool = False) -> Any:
    def method(self: "HostNumber", other: Any) -> Any:
        if not isinstance(other, HostNumber | int | float):
            return NotImplemented  # a tensor's own operator takes over

        def formula(moment: Moment) -> Any:
            second = other.formula(moment) if isinstance(other, HostNumber) else other
            return compute(self.formula(moment), second)

        return self.trace.branch(formula) if is_comparison else HostNumber(self.trace, formula)

    return method


def _both_ways(compute: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _operation(compute), _operation(lambda own, other: compute(other, own))


class HostNumber:
    """A number with the formula that gives it at any moment."""

    def __init__(self, trace: Trace, formula: Formula) -> None:
        self.trace = trace
        self.formula = formula

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lt__ = _operation(operator.lt, is_comparison=True)
    __le__ = _operation(operator.le, is_comparison=True)
    __gt__ = _operation(operator.gt, is_comparison=True)
    __ge__ = _operation(operator.ge, is_comparison=True)
    __eq__ = _operation(operator.eq, is_comparison=True)
    __ne__ = _operation(operator.ne, is_comparison=True)

    def __neg__(self) -> "HostNumber":
        return self.mapped(operator.neg)

    def __bool__(self) -> bool:
        return self.trace.branch(self.formula)

    def _refuse(self, *_: object) -> NoReturn:
        raise CannotReplay("the step needs a changing number, such as the batch's, as a plain one")

    __float__ = __int__ = __index__ = __hash__ = __round__ = __format__ = __str__ = _refuse

    def mapped(self, function: Callable[[Any], Any]) -> Any:
        """Return the function's result, for which it is called on the host before each replay."""
        return HostNumber(self.trace, lambda moment: function(self.formula(moment)))

    def like(self, *tensors: Tensor) -> Tensor:
        """Return a cell on the device, in the type that a plain number has beside these tensors."""
        dtypes = {tensor.dtype for tensor in tensors}
        is_whole = isinstance(self.formula(self.trace.moment), int)
        if torch.float64 in dtypes:
            dtype = torch.float64
        elif is_whole and not any(dtype.is_floating_point for dtype in dtypes):
            dtype = torch.int64
        else:
            dtype = torch.float32
        return self.trace.cell(self.formula).to(dtype)

    @classmethod
    def __torch_function__(
        cls, function: Any, _: object, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        tensors = [value for value in args if isinstance(value, Tensor)]

        def on_device(value: Any) -> Any:
            if isinstance(value, tuple | list):
                return type(value)(map(on_device, value))
            return value.like(*tensors) if isinstance(value, HostNumber) else value

        options = dict(kwargs or {})
        if isinstance(options.get("alpha"), HostNumber) and function.__name__ in _SCALED_SUMS:
            name, sign = _SCALED_SUMS[function.__name__]
            return getattr(args[0], name)(args[1], on_device(sign * options["alpha"]))
        return function(*map(on_device, args), **{k: on_device(v) for k, v in options.items()})
