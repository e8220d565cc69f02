"""Prints what the installed hermes-bridge offers, as JSON: `{name: {trait: value}}`.

    surface.py find TREE        the import paths that TREE's manual, examples and `__all__` lists show
    surface.py describe PATH…   what is at those paths, and the commands, operations and frames

It runs under both versions, so it may import only what both have.
"""

import ast
import importlib
import importlib.metadata
import importlib.util
import inspect
import json
import pkgutil
import re
import sys
import tempfile
import textwrap
import typing
from pathlib import Path

import click
from pydantic import BaseModel, TypeAdapter

PROTOCOLS = {"__aenter__", "__aexit__"}
LIMITS = {
    "lowest": ("minimum", "exclusiveMinimum", "minLength", "minItems"),
    "highest": ("maximum", "exclusiveMaximum", "maxLength", "maxItems"),
}


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] in ("bridge", "adapter")


def is_exception(thing):
    return inspect.isclass(thing) and issubclass(thing, Exception)


def is_plain(value):
    return isinstance(value, str | int | float | Path | None)


def install_plugin(home):
    """Make `adapter` the plugin as it is in a Hermes home: only there can its modules be imported."""
    from bridge.installer import Access, Plan

    list(Plan(home, Access.parse("ws://127.0.0.1:1", "unused", insecure=False)).apply())
    spec = importlib.util.spec_from_file_location("adapter", home / "plugins/hermes-bridge/__init__.py")
    sys.modules["adapter"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["adapter"])


def shown(tree):
    for file in [*tree.glob("bridge/**/*.py"), *tree.glob("adapter/**/*.py")]:
        if re.search(r"^__all__ =", file.read_text(), re.MULTILINE):
            module = ".".join(file.relative_to(tree).with_suffix("").parts).removesuffix(".__init__")
            yield from (f"{module}:{name}" for name in importlib.import_module(module).__all__)
    for file in [tree / "README.md", *tree.glob("docs/*.md"), *tree.glob("examples/*.py")]:
        text = file.read_text()
        for module, names in re.findall(r"^from (bridge[\w.]*) import (.+)$", text, re.MULTILINE):
            yield from (f"{module}:{name}" for name in names.split(", "))
        yield from (f"{module}:{name}" for module, name in re.findall(r"`(bridge[\w.]*)\.([A-Z]\w+)`", text))


def exceptions(path):
    """Yield where to import each exception that is at `path`, or that its docstrings name.

    A program takes it from the module of what raises it, or else from the one that a traceback names.
    """
    thing, module = pkgutil.resolve_name(path), importlib.import_module(path.partition(":")[0])
    if is_ours(thing):
        members = vars(thing).values() if inspect.isclass(thing) else ()
        words = re.findall(r"\w+", " ".join(part.__doc__ or "" for part in [thing, *members]))
        for word in {thing.__name__, *words}:
            error = getattr(module, word, None) or getattr(inspect.getmodule(thing), word, None)
            if is_exception(error) and is_ours(error):
                if not error.__module__.startswith("adapter"):
                    yield f"{error.__module__}:{word}"
                if hasattr(module, word):
                    yield f"{module.__name__}:{word}"


def find(tree):
    paths = set(shown(Path(tree)))
    return sorted(paths.union(*map(exceptions, paths)))


def of_path(path):
    try:
        thing = pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return
    if inspect.isclass(thing):
        yield from of_class(path, thing)
    elif callable(thing):
        yield from of_function(path, thing)
    else:
        yield path, {"includes": list(thing)}


def of_class(path, cls):
    bases = [base.__name__ for base in cls.__mro__ if is_exception(base) or base is BaseModel]
    yield path, {"kind": "class", "includes": bases}
    if issubclass(cls, BaseModel):
        yield from of_type(f"{path}()", cls, by_alias=False)
    elif is_constructible(cls):
        yield from of_function(f"{path}.__init__", cls.__init__)
    for name in attributes(cls):
        if name in PROTOCOLS or not name.startswith("_"):
            member = getattr(cls, name, None)
            if callable(member):
                yield from of_function(f"{path}.{name}", member)
            else:
                yield f"{path}.{name}", {"kind": "attribute"}


def is_constructible(cls):
    """A class that must be given something private is not a program's to construct."""
    return inspect.isfunction(cls.__init__) and not any(
        name.startswith("_") and parameter.default is parameter.empty
        for name, parameter in inspect.signature(cls).parameters.items()
    )


def attributes(cls):
    names = set()
    for base in filter(is_ours, cls.__mro__):
        names |= {*vars(base), *inspect.get_annotations(base)} - {"model_config"}
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                names |= {node.attr} if ast.unparse(node.value) == "self" else set()
    return sorted(names)


def of_function(path, function):
    positional, required = [], []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            for options in typing.get_args(parameter.annotation):  # Unpack[SomeTypedDict]
                yield from ((f"{path}({key}=)", {}) for key in options.__annotations__)
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            if parameter.kind is not parameter.KEYWORD_ONLY:
                positional.append(name)
            if parameter.default is parameter.empty:
                required.append(name)
            if parameter.kind is not parameter.POSITIONAL_ONLY:
                default = {"default": parameter.default} if is_plain(parameter.default) else {}
                yield f"{path}({name}=)", default
    kind = "async function" if inspect.iscoroutinefunction(function) else "function"
    yield path, {"kind": kind, "positional": positional, "required": required}
    for model in models_in(inspect.signature(function).return_annotation):
        yield from of_type(f"{path}()", model, by_alias=False)


def models_in(annotation):
    if typing.get_args(annotation):
        for argument in typing.get_args(annotation):
            yield from models_in(argument)
    elif inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield annotation


def of_type(path, annotation, *, by_alias=True):
    schema = TypeAdapter(annotation).json_schema(by_alias=by_alias)
    yield from of_schema(path, schema, schema.get("$defs", {}))


def of_schema(path, schema, definitions):
    """Follow each definition once on a path, so that a recursive one ends."""
    forms = schema.get("anyOf", [schema])
    names = [form.get("$ref", "").rpartition("/")[2] for form in forms]
    forms = [definitions.get(name, form) for name, form in zip(names, forms, strict=True)]
    definitions = {name: form for name, form in definitions.items() if name not in names}
    traits = {"default": schema["default"]} if is_plain(schema.get("default", ...)) else {}
    if all("type" in form for form in forms):
        traits["types"] = [form["type"] for form in forms]
    forms = [form for form in forms if form.get("type") != "null"]
    if all("enum" in form or "const" in form for form in forms):
        traits["choices"] = [choice for form in forms for choice in form.get("enum") or [form["const"]]]
    for form in forms:
        traits |= {trait: form[key] for trait, keys in LIMITS.items() for key in keys if key in form}
        if "properties" in form:
            traits["required"] = form.get("required", [])
        for name, field in form.get("properties", {}).items():
            yield from of_schema(f"{path}.{name}", field, definitions)
        if isinstance(item := form.get("items") or form.get("additionalProperties"), dict):
            yield from of_schema(f"{path}[]", item, definitions)
    yield path, traits


def of_command(path, command):
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    required = []
    for parameter in command.params:
        is_argument = parameter in arguments
        names = [f"argument {arguments.index(parameter) + 1}"] if is_argument else parameter.opts
        required += names if parameter.required else []
        variables = [parameter.envvar] if isinstance(parameter.envvar, str) else parameter.envvar or []
        repeats = ["repeats"] if parameter.multiple or parameter.nargs == -1 else []
        traits = {"kind": "flag" if getattr(parameter, "is_flag", False) else "value"}
        traits["includes"] = [*variables, *repeats]
        if isinstance(parameter.type, click.Choice):
            traits["choices"] = list(parameter.type.choices)
        if parameter.default is not None and is_plain(parameter.default):
            traits["stated default"] = parameter.default
        yield from ((f"{path} {name}", traits) for name in [*names, *parameter.secondary_opts])
    is_group = isinstance(command, click.Group)
    runs = not is_group or command.invoke_without_command
    yield path, {"required": required, "includes": ["runs with no subcommand"] if runs else []}
    context = click.Context(command)
    for name in command.list_commands(context) if is_group else ():
        yield from of_command(f"{path} {name}", command.get_command(context, name))


def of_distribution():
    distribution = importlib.metadata.distribution("hermes-bridge")
    yield "extras", {"includes": distribution.metadata.get_all("Provides-Extra")}
    for script in distribution.entry_points.select(group="console_scripts"):
        yield from of_command(script.name, script.load())


def of_protocol():
    from bridge.config import Config
    from bridge.protocol import errors, frames, operations

    yield from of_type("config.yaml", Config)
    for name, operation in operations.OPERATIONS.items():
        yield from of_type(f"operation {name}", operation.arguments)
        yield from of_type(f"result of {name}", operation.result)
    yield "tools", {"includes": list(operations.TOOLS)}
    yield "error codes", {"includes": typing.get_args(errors.Code)}
    for frame in typing.get_args(frames.Incoming):
        for kind in typing.get_args(frame.model_fields["type"].annotation):
            yield from of_type(f"frame {kind}", frame)


def describe(*paths):
    return dict([*(fact for path in paths for fact in of_path(path)), *of_distribution(), *of_protocol()])


with tempfile.TemporaryDirectory() as directory:
    install_plugin(Path(directory))
    print(json.dumps({"find": find, "describe": describe}[sys.argv[1]](*sys.argv[2:]), default=str))
