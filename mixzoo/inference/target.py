"""A PyMC model's posterior as a fast function of one unconstrained vector."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import replace_rvs_by_values
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile import Mode, SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import (
    Apply,
    FunctionGraph,
    Op,
    ancestors,
    graph_replace,
    node_rewriter,
    vectorize_graph,
)
from pytensor.graph.rewriting.basic import dfs_rewriter

from mixzoo.arrays import Array, Params, flatten, stacked, unflatten
from mixzoo.inference import blocks
from mixzoo.kernels import native

NO_COMPILING = Mode(linker="py", optimizer="fast_compile")

_THREAD_VALUES = 1e6  # about a millisecond


class Slot(Op):
    """Stands for data that are given by name after compiling.

    A shared variable would do, except that PyMC cannot have one inside a transform.
    """

    __props__ = ("name", "dtype", "ndim")

    def __init__(self, name: str, example: Array) -> None:
        self.name, self.dtype, self.ndim = name, example.dtype.name, example.ndim

    def make_node(self) -> Apply:
        return Apply(self, [], [pt.tensor(self.name, dtype=self.dtype, shape=(None,) * self.ndim)])

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False

    def perform(self, node: Apply, inputs: list, outputs: list) -> None:
        raise RuntimeError(f"{self.name!r} has no value outside a Target.")


class Compiled:
    """The machine code for a model. It serves any values and shapes of slots and shared data."""

    def __init__(self, model: pm.Model) -> None:
        if discrete := [value.name for value in model.discrete_value_vars]:
            raise ValueError(f"All variables must be continuous, but {discrete} are not.")
        self.model, free = model, model.free_RVs
        self._values = [model.rvs_to_values[rv] for rv in free]
        logp = rewrite_pregrad(model.logp())
        shown = [*free, *model.deterministics]
        backward = replace_rvs_by_values(
            shown, rvs_to_values=model.rvs_to_values, rvs_to_transforms=model.rvs_to_transforms
        )
        natural = [rv.type(name=rv.name) for rv in free]
        forward = [
            transform.forward(rv, *rv.owner.inputs) if transform else rv
            for rv, transform in ((rv, model.rvs_to_transforms[rv]) for rv in free)
        ]
        forward = graph_replace(forward, dict(zip(free, natural, strict=True)), strict=False)

        self.shared = _shared_inputs([logp])
        self._function = self._compile_density(logp)
        self.constrain = _batched(self._values, backward, [variable.name for variable in shown])
        self.unconstrain = _batched(natural, forward, [value.name for value in self._values])

    def _compile_density(self, logp: Any) -> Any:
        x, data, layout = pt.dvector("x"), pt.dvector("data"), pt.lvector("layout")
        gradients = pt.grad(logp, self._values, disconnected_inputs="ignore")
        output = pt.concatenate([logp[None], *(gradient.ravel() for gradient in gradients)])
        parts, cursor = {}, 0
        for source, variables in ((x, self._values), (data, self.shared)):
            for variable in variables:
                start, stop, *shape = (layout[cursor + i] for i in range(2 + variable.ndim))
                part = source[start:stop] if shape else source[start]
                part = part.reshape(shape) if len(shape) > 1 else part
                parts[variable] = pt.specify_shape(part.astype(variable.dtype), variable.type.shape)
                cursor += 2 + variable.ndim
        output = graph_replace(output, parts, strict=False)
        with self.model:  # whose `check_bounds` turns invalid parameters into zero density
            function = compile_graph(
                [x, data, layout], output, mode="NUMBA", on_unused_input="ignore"
            )
        jitted = function.vm.jit_fn
        jitted.compile(native.SIGNATURE)
        return jitted.overloads[native.SIGNATURE]

    @property
    def address(self) -> int:
        return self._function.library.get_pointer_to_function(self._function.fndesc.llvm_func_name)


class Target:
    """A compiled model with its data.

    `point` is a batch of values of the free variables, for their shapes. `data` fills slots, and
    replaces shared variables, by name.
    """

    data_values = 0
    """How many numbers one evaluation reads."""

    def __init__(self, compiled: Compiled, point: Params, data: Mapping[str, Any]) -> None:
        self._compiled, self._data = compiled, data
        values = compiled.unconstrain(point, data)
        self.shapes = {name: value.shape[1:] for name, value in values.items()}
        self.size = flatten(values).shape[1]
        arrays = _current(compiled.shared, data)
        self._flat = np.concatenate([[], *(array.ravel() for array in arrays)], dtype=float)
        self.data_values = len(self._flat)
        self._layout = np.array(_layout(self.shapes.values()) + _layout(a.shape for a in arrays))
        self.handle = native.make_handle(compiled.address, self._flat, self._layout)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """The log density, (batch,), and its gradient at the points `x`, (batch, size)."""
        if x.shape[1:] != (self.size,):
            raise ValueError(f"Points must have shape (batch, {self.size}), not {x.shape}.")
        x = np.array(x, dtype=float, order="C")
        parts = [x[cut] for cut in blocks.parts(len(x), self.data_values / _THREAD_VALUES)]
        return stacked(blocks.threaded(partial(native.log_densities, self.handle), parts))

    def constrain(self, x: Array) -> Params:
        """The model's free and deterministic variables at each point."""
        return self._compiled.constrain(unflatten(x, self.shapes), self._data)

    def unconstrain(self, params: Params) -> Array:
        """The points for a batch of free variables. A value outside its support maps to zero."""
        x = flatten(self._compiled.unconstrain(params, self._data))
        return np.nan_to_num(x, nan=0, posinf=20, neginf=-20)


def pointwise(model: pm.Model) -> Callable[[Params], Array]:
    """The log density of each observation, (batch, ...), from a batch of the free variables."""
    model = remove_value_transforms(model)
    logps = FunctionGraph(outputs=model.logp(model.observed_RVs, sum=False), clone=False)
    for rewrite in (_inline, _expand_softplus):  # so that NumPy takes a whole batch at once
        dfs_rewriter(rewrite).rewrite(logps)
    function = _batched(model.value_vars, logps.outputs, ["y"])
    return lambda params: function(params, {})["y"]


@node_rewriter([OpFromGraph])
def _inline(fgraph: Any, node: Apply) -> list[Any]:
    return inline_ofg_node(node)


@node_rewriter([pt.softplus])
def _expand_softplus(fgraph: Any, node: Apply) -> list[Any]:
    (x,) = node.inputs
    return [pt.maximum(x, 0) + pt.log1p(pt.exp(-abs(x)))]


def _shared_inputs(graphs: Sequence[Any]) -> list[Any]:
    return [v for v in ancestors(graphs) if isinstance(v, SharedVariable) or _is_slot(v)]


def _is_slot(variable: Any) -> bool:
    return bool(variable.owner) and isinstance(variable.owner.op, Slot)


def _current(shared: Sequence[Any], data: Mapping[str, Any]) -> list[Array]:
    names = [v.owner.op.name if _is_slot(v) else v.name for v in shared]
    pairs = zip(names, shared, strict=True)
    return [np.asarray(data[n] if n in data else v.get_value(), v.dtype) for n, v in pairs]


def _layout(shapes: Any) -> list[int]:
    """Start, stop and shape of arrays laid end to end."""
    layout, start = [], 0
    for shape in shapes:
        stop = start + int(np.prod(shape))
        layout += [start, stop, *shape]
        start = stop
    return layout


def _batched(
    inputs: Sequence[Any], outputs: Sequence[Any], names: Sequence[str]
) -> Callable[[Params, Mapping[str, Any]], Params]:
    """A graph as a NumPy function of a batch, and of values for its shared variables."""
    batches = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in inputs}
    shared = {variable: variable.type() for variable in _shared_inputs(outputs)}
    function = pytensor.function(
        [*batches.values(), *shared.values()],
        vectorize_graph(list(outputs), batches | shared),
        mode=NO_COMPILING,
        on_unused_input="ignore",
        allow_input_downcast=True,
    )

    def call(params: Params, data: Mapping[str, Any]) -> Params:
        given = [params[variable.name] for variable in inputs]
        with np.errstate(all="ignore"):
            results = function(*given, *_current(list(shared), data))
        return {
            name: np.broadcast_to(value, (len(given[0]), *value.shape[value.ndim - output.ndim :]))
            for name, value, output in zip(names, results, outputs, strict=True)
        }

    return call
