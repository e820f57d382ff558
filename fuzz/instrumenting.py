"""Coverage of chosen modules. Atheris's import hook takes whole packages, which is slow under ASan."""

import inspect

import atheris


def instrument(*modules):
    for module in modules:
        owners = [module, *filter(inspect.isclass, vars(module).values())]
        members = {getattr(member, "__func__", member) for owner in owners for member in _callables_of(owner)}
        for function in filter(inspect.isfunction, members):
            if function.__code__.co_filename == module.__file__:
                atheris.instrument_func(function)


def _callables_of(owner):
    return filter(inspect.isroutine, vars(owner).values())
