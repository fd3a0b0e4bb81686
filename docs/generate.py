"""Rewrites the parts of the docs that follow from declarations and docstrings: python docs/generate.py"""

import enum
import importlib
import inspect
import re
from itertools import groupby
from pathlib import Path

import raydali.plugin.pytorch  # noqa: F401 - declares torch_python_function
from raydali import data, fn, math
from raydali.fn._aliases import ALIASES
from raydali.fn._catalogue import functions_in
from raydali.graph.functions import argument_docs_of, signature_of, split_docstring, summary_of
from raydali.graph.hints import TUNING_HINTS
from raydali.graph.registry import OPERATORS
from raydali.operators.base import Op
from raydali.operators.readers.reader import Reader

DOCS = Path(__file__).parent
TRAINING = [
    "raydali.DistributedIterator",
    "raydali.integrations.torch.DistributedIterator",
    "raydali.integrations.torch.DataLoader",
    "raydali.integrations.jax.DistributedIterator",
    "raydali.integrations.transformers.Trainer",
    "raydali.integrations.accelerate.prepare",
    "raydali.integrations.torchdata.IteratorNode",
    "raydali.integrations.ray_data.PipelineMapper",
]


def declarations():
    """Each operator's declaration by the name that users write, with those of one package together."""
    paths = sorted(functions_in(fn).keys() - ALIASES.keys(), key=lambda path: path.rpartition(".")[::2])
    named = {f"fn.{path}": OPERATORS[path] for path in paths}
    return named | {"plugin.pytorch.fn.torch_python_function": OPERATORS["torch_python_function"]}


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def shown(default):
    if isinstance(default, enum.Enum):
        return f"types.{default.name}"
    if isinstance(default, tuple):
        return f"[{', '.join(map(shown, default))}]"
    return f"{default:.6g}" if isinstance(default, float) else repr(default)


def argument_rows(declaration):
    docs = argument_docs_of(declaration)
    for name, parameter in signature_of(declaration).parameters.items():
        kind = str(parameter.annotation).removesuffix(" | None").replace("PathLike", "path")
        default = "" if parameter.default is None else f"`{shown(parameter.default)}`"
        if parameter.default is parameter.empty:
            default = "" if parameter.kind is parameter.VAR_POSITIONAL else "required"
        yield f"`{name}`", f"`{kind}`", default, docs[name]


def arguments(declaration, base=None):
    """The table of arguments and the hints, less what `base` has already listed."""
    inherited = set(argument_rows(base)) if base else set()
    rows = [row for row in argument_rows(declaration) if row not in inherited]
    parts = [table(["Argument", "Type", "Default", "Meaning"], rows)] if rows else []
    if hints := declaration.accepted_hints() - (base.accepted_hints() if base else set()):
        parts.append(f"Accepted, with no effect: {listed(sorted(hints))}.")
    if old := declaration.argument_aliases:
        parts.append("Old names: " + ", ".join(f"`{name}` for `{old[name]}`" for name in old) + ".")
    return "\n\n".join(parts)


def operator_section(name, declaration):
    inputs = declaration.input_names()
    if declaration.variadic:
        inputs[-1] = f"*{inputs[-1]}"
    base = Reader if issubclass(declaration, Reader) else Op
    call = f"`{name}({', '.join([*inputs, '...'])})`"
    return f"### {name}\n\n{call}\n\n{summary_of(declaration)}\n\n{arguments(declaration, base)}".strip()


def index():
    rows = []
    for package, names in groupby(declarations(), lambda name: name.rpartition(".")[0]):
        links = [f"[`{name.rpartition('.')[2]}`](#{name.replace('.', '')})" for name in names]
        rows.append((f"`{package}`", ", ".join(links)))
    return table(["Package", "Operators"], [*rows, ("`math`", f"[{listed(math.__all__)}](#math)")])


def reference():
    functions = [
        (f"`{name}({', '.join(inspect.signature(function).parameters)})`", " ".join(function.__doc__.split()))
        for name, function in functions_in(math).items()
    ]
    return "\n\n".join(
        [
            index(),
            f"## Arguments of every operator\n\n{arguments(Op)}",
            f"## Arguments of every reader\n\n{arguments(Reader, Op)}",
            "## The operators",
            *(operator_section(*item) for item in declarations().items()),
            f"## math\n\n{inspect.getdoc(math)}\n\n{table(['Function', 'Result'], functions)}",
            f"## Old names\n\nThese work too, as do their classes: {listed(f'fn.{old}' for old in ALIASES)}.",
            f"## Pipeline's hints\n\nAccepted, with no effect: {listed(sorted(TUNING_HINTS))}.",
        ]
    )


def call_of(name, member):
    """How it is called, without annotations."""
    signature = inspect.signature(member)
    given = [it.replace(annotation=it.empty) for it in signature.parameters.values() if it.name != "self"]
    return f"`{name}{signature.replace(parameters=given, return_annotation=signature.empty)}`"


def described(member):
    summary, meanings = split_docstring(member)
    rows = [(f"`{name}`", meaning) for name, meaning in meanings.items()]
    return f"{summary}\n\n{table(['Argument', 'Meaning'], rows)}" if rows else summary


def members_of(cls):
    for name, member in vars(cls).items():
        if not name.startswith("_") and member.__doc__:
            yield f"**{call_of(name, member) if callable(member) else f'`{name}`'}** {described(member)}"


def api():
    parts = []
    for path in TRAINING:
        module, _, name = path.rpartition(".")
        member = getattr(importlib.import_module(module), name)
        # The Trainer's arguments are those of whichever transformers is installed.
        call = [] if name == "Trainer" else [call_of(name, member)]
        parts += [
            f"## {path}",
            *call,
            described(member),
            *(members_of(member) if module == "raydali" else ()),
        ]
    parts.append("## raydali.data")
    for name, member in functions_in(data).items():
        is_class = isinstance(member, type)
        parts += [f"### data.{name}", *([] if is_class else [call_of(name, member)]), described(member)]
        parts += members_of(member) if is_class else ()
    return "\n\n".join(parts)


PARTS = {
    "api": api,
    "reference": reference,
}


def regenerated(text):
    """`text` with each part between its markers written afresh."""
    pattern = r"(<!-- generated by docs/generate.py: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(pattern, lambda m: f"{m[1]}\n{PARTS[m[2]]()}\n\n{m[3]}", text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        if (fresh := regenerated(page.read_text())) != page.read_text():
            page.write_text(fresh)
