"""The public interface as plain data, and the rule for which changes to it break a caller.

An entry is a callable's parameters as they would be written, or facts about anything else.
"""

import ast
import contextlib
import importlib
import inspect
from pathlib import Path

import numpy as np
import typer

import feedline as fl
from feedline import errors
from feedline.cli import app
from feedline.formats.discovery import opening

#: Members that have public names only because other parts of feedline call them.
INTERNAL = {
    "BlockShuffle": {"permutation"},
    "Dataset": {"()", "class_labels", "fetch", "stamps"}
    | {"accesses", "needs", "runs_users_code", "uneven"}
    | {"image_name", "origin", "with_image_name", "source", "stored_column"},
    "AspectBuckets": {"nearest", "ratios"},
    "Pipeline": {"plans"},
    "Profile": {"()"},
    "Ray": {"needs"},
    "RecordLayout": {"count_records", "image_span", "label_span"},
}
PROTOCOL = {"__add__", "__call__", "__enter__", "__getitem__", "__iter__", "__len__"}


def public_interface():
    return dict(sorted([*_library(), *_adapters(), *_commands(typer.main.get_command(app))]))


def breaks(old, new):
    """Why code written against the entry `old` could fail with `new`."""
    if new is None:
        return ["it is gone"]
    if "facts" in old or "facts" in new:
        if old.keys() != new.keys():
            return ["it is another kind of thing"]
        return [f"{fact} no longer holds" for fact in old["facts"] if fact not in new["facts"]]
    before, after = _parameters(old["takes"]), _parameters(new["takes"])
    found = []
    for name, (place, default) in before.items():
        if name not in after:
            found.append(f"{name} is gone")
        elif place is not None and place != after[name][0]:
            found.append(f"{name} has moved")
        elif default and default != after[name][1]:
            found.append(f"the default of {name} is no longer {default}")
    added = [name for name in after if name not in before and not name.startswith("*")]
    return found + [f"{name} is new and required" for name in added if not after[name][1]]


def written(function):
    """The parameters without their annotations. "*" stands before those that need a keyword."""
    parts = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        if each.name != "self":
            parts.append(str(each.replace(annotation=each.empty)))
    return {"takes": parts}


def _parameters(parts):
    """Each name's position, if it can be passed by one, and its default."""
    star = next((i for i, part in enumerate(parts) if part.startswith("*")), len(parts))
    return {
        part.partition("=")[0]: (
            place if place <= star and not part.startswith("**") else None,
            part.partition("=")[2],
        )
        for place, part in enumerate(parts)
        if part != "*"
    }


def _library():
    data = fl.from_arrays(np.zeros((1, 1, 1, 3), np.uint8))
    loader = fl.Loader(data, batch_size=1)
    # Some attributes exist only on instances.
    instances = {type(one): one for one in (data, loader, loader.pipeline, data.spec)}
    for name in fl.__all__:
        value = getattr(fl, name)
        if isinstance(value, type):
            yield from _members(name, value, instances.get(value, value))
        elif callable(value):
            yield name, written(value)
        elif not inspect.ismodule(value):
            yield name, {"facts": [f"equals {value!r}"]}
    for name in fl.recipes.__all__:
        yield f"recipes.{name}", written(getattr(fl.recipes, name))
    for name, kind in inspect.getmembers(errors, inspect.isclass):
        yield f"errors.{name}", _ancestry(kind)
    for name, module in opening.FORMATS.items():
        options = sorted(importlib.import_module(f"feedline.formats.{module}").OPTIONS)
        yield f"open(format={name!r})", {"facts": [f"takes {option}" for option in options]}
    yield "Loader.stats()", {"facts": [f"has {key}" for key in loader.stats()]}


def _ancestry(kind):
    return {"facts": [f"is a {base.__name__}" for base in kind.__mro__[1:-2]]}


def _members(name, kind, instance):
    if issubclass(kind, BaseException):
        yield name, _ancestry(kind)
        return
    internal = INTERNAL.get(name, ())
    if "()" not in internal:
        yield name, written(kind)
    # What a step does with the planner is internal. Users only construct it.
    for member in () if issubclass(kind, fl.Step) else dir(instance):
        if member not in internal and (member in PROTOCOL or not member.startswith("_")):
            value = getattr(kind, member, None)
            is_method = inspect.isroutine(value) and callable(value)  # Not a cached_property.
            yield f"{name}.{member}", written(value) if is_method else {"facts": []}


def _adapters():
    """Read from their source, since importing them takes TensorFlow, Keras and Transformers."""
    for module in "keras", "tensorflow", "transformers":
        source = Path(fl.__file__).parent / "adapters" / f"{module}.py"
        tree = ast.parse(source.read_text())
        constants = {}
        for node in tree.body:
            with contextlib.suppress(AttributeError, ValueError):
                constants[node.targets[0].id] = ast.literal_eval(node.value)
        yield from _definitions(f"adapters.{module}", tree, constants)


def _definitions(owner, tree, constants):
    for node in tree.body:
        name = getattr(node, "name", "_")
        if name.startswith("_") and name != "__init__":
            continue
        if isinstance(node, ast.ClassDef):
            yield f"{owner}.{name}", {"facts": [f"is a {ast.unparse(b)}" for b in node.bases]}
            yield from _definitions(f"{owner}.{name}", node, constants)
        elif name == "__init__" or isinstance(tree, ast.Module):
            # The other methods answer to the framework, and change with it.
            for argument in ast.walk(node.args):
                argument.annotation = None
            yield (
                f"{owner}.{name}",
                written(eval(f"lambda {ast.unparse(node.args)}: None", constants)),
            )


def _commands(command, name="feedline"):
    def spelled(parameter, spelling):
        return spelling if parameter.required else f"{spelling}={parameter.default!r}"

    arguments = [p for p in command.params if p.param_type_name == "argument"]
    options = [p for p in command.params if p not in arguments]
    parts = [spelled(argument, f"argument {n}") for n, argument in enumerate(arguments, 1)]
    flags = [
        spelled(option, flag + " VALUE" * (not option.is_flag))
        for option in options
        for flag in (*option.opts, *option.secondary_opts)
    ]
    yield name, {"takes": [*parts, "*", *flags]}
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(subcommand, f"{name} {word}")
