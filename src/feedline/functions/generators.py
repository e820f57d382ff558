"""Generators of random numbers: seeding them, saving them, and telling from code whether it uses the global ones."""

from __future__ import annotations

import functools
import importlib
import pickle
import random
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from feedline.functions.bytecode import summarize

_TORCH_FUNCTIONS = frozenset({
    "rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like", "normal", "bernoulli",
    "multinomial", "poisson", "binomial", "distributions", "manual_seed", "seed", "dropout", "dropout1d", "dropout2d",
    "dropout3d", "alpha_dropout", "gumbel_softmax",
})  # fmt: skip
_TENSOR_METHODS = frozenset({
    "uniform_", "normal_", "bernoulli_", "random_", "exponential_", "geometric_", "log_normal_", "cauchy_",
})  # fmt: skip
_RANDOM_MODULES = frozenset({"random", "numpy.random"})
# These packages draw random numbers only through the names that `uses_globals` knows.
QUIET_PACKAGES = sys.stdlib_module_names | {"numpy", "feedline", "PIL", "cv2", "pyarrow", "h5py", "tokenizers", ""}


class Generator(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]
    seed: Callable[[int], object]
    number: int = 0  # Keeps its draws apart from those of the function's other generators.

    def digest(self) -> bytes:
        state = self.get()
        return state.numpy().tobytes() if hasattr(state, "numpy") else pickle.dumps(state)


def control(value: Any, spawns: bool = False) -> Generator:
    """Wraps a generator of NumPy, `random` or torch so that it can be saved, restored and seeded.

    With `spawns`, the seeds of the generators that it spawns are controlled too.
    """
    if isinstance(value, np.random.SeedSequence):
        restart = functools.partial(np.random.SeedSequence.__init__, value)
        return Generator(lambda: value.state, lambda state: restart(**state), restart)
    if isinstance(value, random.Random):
        return Generator(value.getstate, value.setstate, value.seed)
    if isinstance(value, np.random.RandomState):
        return Generator(
            functools.partial(value.get_state, legacy=False),
            value.set_state,
            lambda seed: value.seed(divmod(seed, 2**32)),
        )
    if hasattr(value, "manual_seed"):
        return Generator(value.get_state, value.set_state, value.manual_seed)
    bits = getattr(value, "bit_generator", value)
    set_state = functools.partial(setattr, bits, "state")
    if spawns and isinstance(sequence := bits.seed_seq, np.random.SeedSequence):

        def set_both(states: Any) -> None:
            set_state(states[0])
            type(sequence).__init__(sequence, **states[1])

        return Generator(
            lambda: (bits.state, sequence.state),
            set_both,
            lambda seed: set_both((type(bits)(seed).state, {"entropy": seed})),
        )
    return Generator(lambda: bits.state, set_state, lambda seed: set_state(type(bits)(seed).state))


def _global_objects() -> list[Any]:
    torch = getattr(sys.modules.get("torch"), "default_generator", None)
    return [random.random.__self__, np.random.rand.__self__, *([torch] if torch else [])]  # type: ignore[attr-defined]


def global_generators() -> list[Generator]:
    python, numpy, *torch = map(control, _global_objects())
    return [python, numpy._replace(seed=lambda seed: np.random.seed(seed >> 32)), *torch]


def _global_object(number: int) -> Any:
    if number == 2:
        importlib.import_module("torch")
    return _global_objects()[number]


def reduce_global(value: Any) -> Any:
    """Pickles a global generator as a reference to the receiving process's own.

    Otherwise a function that uses `from random import choice` would carry a copy of the generator.
    """
    numbers = (number for number, known in enumerate(_global_objects()) if value is known)
    return next(((_global_object, (number,)) for number in numbers), None)


def is_global(value: Any) -> bool:
    return any(value is known for known in _global_objects())


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> frozenset[str]:
    """The global variables and attributes that the code names, including those in its nested functions."""
    nested = (names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return frozenset(code.co_names).union(*nested)


def uses_globals(function: types.FunctionType, closure: dict[str, Any]) -> bool:
    """Whether the function's own code names a way to draw from a global generator."""
    names = names_in(function.__code__)
    if not _TENSOR_METHODS.isdisjoint(names):
        return True
    values = [*closure.values(), *map(function.__globals__.get, names)]
    if not ("random" in names or not _TORCH_FUNCTIONS.isdisjoint(names) or any(map(draws, values))):
        return False  # Most code ends here, before its instructions are read.
    summary = summarize(function.__code__)
    for scope, chains in (function.__globals__, summary.globals), (closure, summary.cells):
        for name, *attributes in chains:
            value = scope.get(name)
            for attribute in attributes:
                if not isinstance(value, types.ModuleType) or value.__name__.startswith("torch.distributions"):
                    break
                value = np.random if value is np and attribute == "random" else vars(value).get(attribute)
            if draws(value):
                return True
    imported = {statement.module.partition(".")[0] for statement in summary.imports}
    return ("random" in names and not imported.isdisjoint({"random", "numpy"}) and "default_rng" not in names) or (
        "torch" in imported and not _TORCH_FUNCTIONS.isdisjoint(names)
    )


def object_draws(value: Any, names: set[str]) -> bool:
    """Whether a torch or pandas object draws when the attributes in `names` are used. Its code is not inspected."""
    modules = [base.__module__ for base in type(value).__mro__]
    if "torch.nn.modules.dropout" in modules:
        return bool(value.training and value.p)
    if "pandas.core.generic" in modules:
        return "sample" in names
    return "torch.distributions.distribution" in modules and not names.isdisjoint({"sample", "rsample"})


def draws(value: Any) -> bool:
    """Whether the value is a module that draws from a global generator, or a function of such a module."""
    if isinstance(value, types.ModuleType):
        name = vars(value).get("__name__", "")
        return name in _RANDOM_MODULES or name.startswith("torch.distributions")
    if not isinstance(value, (types.MethodType, types.BuiltinFunctionType, types.FunctionType, type)):
        return type(value).__name__ == "cython_function_or_method" and value.__module__.startswith("numpy.random")
    module = getattr(value, "__module__", None) or ""
    if module.partition(".")[0] == "torch":
        return value.__name__ in _TORCH_FUNCTIONS or module.startswith("torch.distributions")
    owner = getattr(value, "__self__", None)
    if isinstance(owner, types.ModuleType):
        return owner.__name__ == "numpy.random.mtrand" and not value.__name__.startswith("_")
    return "Random" in type(owner).__name__ and is_global(owner)
