"""The declaration of an operator, from which its function, its checks and its documentation follow."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar, get_type_hints

from typing_extensions import Self, dataclass_transform

from raydali.errors import ArgumentError
from raydali.graph.arguments import conform, conform_input, require_int64
from raydali.graph.node import DataNode
from raydali.graph.registry import OPERATORS
from raydali.graph.scopes import Scope, current_scope, narrowed
from raydali.graph.sinks import note_sink

ContextT = TypeVar("ContextT")
T = TypeVar("T")
_serials = itertools.count()


@dataclass_transform(eq_default=False)
class _Declared:
    """Makes each subclass a dataclass, and registers those that have a name."""

    canonical_name: ClassVar[str]
    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        dataclasses.dataclass(eq=False, repr=False)(cls)
        if name is not None:
            cls.canonical_name = name
            OPERATORS[name] = cls


class Operator(_Declared, Generic[ContextT]):
    """One step of a pipeline.

    A subclass declares its inputs as positional fields and its arguments as fields after `KW_ONLY`, and
    documents each under `Args:`. Annotations are enforced; an argument whose annotation admits `DataNode`
    can vary by sample. A subclass without a `name=` is a group of arguments for others to inherit.

    Args:
        device: Where the result lives. By default the GPU if an input is there, else the host.
        name: A label for error messages, and the name by which iterators find a reader.
    """

    _: KW_ONLY
    device: Literal["cpu", "gpu", "mixed"] | None = None
    name: str | None = None

    tuning_hints: ClassVar[frozenset[str]] = frozenset({"bytes_per_sample_hint", "preserve"})
    """DALI's arguments that only tune its speed or memory: accepted, with no effect."""
    argument_aliases: ClassVar[Mapping[str, str]] = {}
    """Old names of arguments, and the names that replaced them."""
    unbounded: ClassVar[frozenset[str]] = frozenset({"seed", "shuffle_after_epoch_seed"})
    """The arguments whose integers need not fit int64."""
    variadic: ClassVar[bool] = False
    """Whether the last positional field collects any number of inputs."""
    follows_branch: ClassVar[bool] = False
    """Whether inside a branch it computes only that branch's samples, even if it reads no node."""
    crosses_scopes: ClassVar[bool] = False
    """Whether it reads nodes as they are, although they hold other samples than its own."""
    reads_only_shapes: ClassVar[bool] = False
    """Whether it needs only the shapes and types of its inputs, which are known before they are computed."""
    gives_up_outputs: ClassVar[bool] = False
    """Whether nothing else ever holds its outputs' memory, so that they are delivered without a copy."""
    gives_text: ClassVar[bool] = False
    """Whether its outputs may be text. Any other operator takes text as its bytes, and gives numbers."""

    def check(self) -> None:
        """Raises ArgumentError for arguments that are wrong together or out of range."""

    def run(self, context: ContextT) -> Any:
        """Computes one batch: a value, or a tuple of `output_count` values."""
        raise TypeError(f"{type(self).__name__} declares arguments only, and cannot run.")

    @property
    def output_count(self) -> int:
        return 1

    @property
    def runs_user_code(self) -> bool:
        """Whether it calls the user's Python, which must not be run on trial or for several steps at once."""
        return False

    @property
    def has_side_effects(self) -> bool:
        """Whether running it can matter although nothing reads its outputs, so that `preserve` keeps it."""
        return self.runs_user_code

    @property
    def sees_whole_batch(self) -> bool:
        """Whether one sample's result can depend on the other samples of its batch, or on their number."""
        return False

    @classmethod
    def create(cls, *inputs: Any, **arguments: Any) -> Self:
        """Makes a checked operator from a call such as `fn.resize(images, size=224)`."""
        try:
            operator = cls(**cls._bind(inputs, arguments))
            operator._place()
            operator.check()
        except ArgumentError as error:
            raise ArgumentError(f"{cls.title()}: {error}") from None
        if operator.has_side_effects and (arguments.get("preserve") or not operator.output_count):
            note_sink(DataNode(operator))
        return operator

    @classmethod
    def title(cls) -> str:
        """What messages call it. A name that starts with an underscore has no function in `fn`."""
        name = cls.canonical_name
        return name[1:] if name.startswith("_") else f"fn.{name}"

    @classmethod
    def input_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls) if not field.kw_only]

    @classmethod
    def accepted_hints(cls) -> frozenset[str]:
        """The tuning hints of this class and of those it inherits from."""
        return frozenset().union(*(vars(base).get("tuning_hints", ()) for base in cls.__mro__))

    def nodes(self) -> Iterator[DataNode]:
        """Every node that this operator reads, once for each time that it was passed, then its conditions."""
        return iter(self._nodes)

    def __str__(self) -> str:
        label = f" {self.name!r}" if self.name else ""
        return f"{self.title()}{label} ({self.defined_at})"

    @classmethod
    def _bind(cls, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> dict[str, Any]:
        annotations, names, hints = annotations_of(cls), cls.input_names(), cls.accepted_hints()
        if cls.variadic:
            inputs = (*inputs[: len(names) - 1], inputs[len(names) - 1 :])
        if len(inputs) > len(names):
            raise ArgumentError(
                f"takes {len(names)} positional input(s), but got {len(inputs)}. Pass arguments by keyword."
            )
        given = dict(zip(names, inputs, strict=False))
        for spelling, value in arguments.items():
            name = cls.argument_aliases.get(spelling, spelling)
            if name in hints or value is None:  # As in DALI, None asks for the default, of any argument.
                continue
            if name not in annotations:
                close = difflib.get_close_matches(name, annotations, n=1)
                advice = f"Did you mean `{close[0]}`?" if close else f"It takes: {', '.join(annotations)}."
                raise ArgumentError(f"the argument `{name}` is not supported. {advice}")
            if name in given:
                raise ArgumentError(f"`{name}` was given twice.")
            given[name] = value
        for name, parameter in parameters_of(cls).items():
            if parameter.default is parameter.empty and name not in given:
                raise ArgumentError(f"`{name}` is required.")
        for name, value in given.items():
            given[name] = (conform_input if name in names else conform)(name, value, annotations[name])
            if name not in cls.unbounded and annotations[name] is not Any:
                require_int64(name, given[name])
        return given

    def _place(self) -> None:
        """Settles where the operator runs, and notes what it reads and where the user defined it."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        # A source inside a branch must not skip a step, so it makes all samples and the branch takes its own.
        is_source = not any(map(_nodes_in, values.values()))
        self.scope: Scope | None = None if is_source and not self.follows_branch else current_scope()
        if not (is_source or self.crosses_scopes):
            vars(self).update({name: _narrowed(value, self.scope) for name, value in values.items()})
        inputs: list[tuple[str, DataNode]] = []
        arguments: list[tuple[str, DataNode]] = []
        for field in dataclasses.fields(self):
            nodes = _nodes_in(getattr(self, field.name))
            if field.kw_only and any(node.device == "gpu" for node in nodes):
                raise ArgumentError(
                    f"`{field.name}` is on the GPU, but per-sample arguments are read on the host. "
                    "Pass the node from before `.gpu()`, or call `.cpu()` on it."
                )
            (arguments if field.kw_only else inputs).extend((field.name, node) for node in nodes)
        self.named_nodes = (*inputs, *arguments)
        conditions = self.scope.conditions() if self.scope else ()
        self._nodes = (*(node for _, node in self.named_nodes), *conditions)
        follows_input = self.device is None and any(node.device == "gpu" for _, node in inputs)
        self.on_gpu = follows_input or self.device in ("gpu", "mixed")
        self.serial = self.call_serial = next(_serials)
        self.defined_at = users_line()


def once_a_class(function: Callable[[type], T]) -> Callable[[type], T]:
    """`functools.cache`, with types under which a class counts as hashable."""
    return functools.cache(function)


@once_a_class
def parameters_of(declaration: type) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(declaration).parameters


@once_a_class
def annotations_of(declaration: type) -> dict[str, Any]:
    """The type of each input and argument."""
    hints = get_type_hints(declaration, localns={"KW_ONLY": object})  # Python 3.10 refuses the marker itself.
    return {name: hints[name] for name in parameters_of(declaration)}


def _nodes_in(value: Any) -> list[DataNode]:
    items = value if isinstance(value, tuple) else (value,)
    return [item for item in items if isinstance(item, DataNode)]


def _narrowed(value: Any, scope: Scope | None) -> Any:
    if isinstance(value, DataNode):
        return narrowed(value, scope)
    return tuple(_narrowed(item, scope) for item in value) if _nodes_in(value) else value


def users_line() -> str:
    """The file and line from which raydali was called."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "raydali":
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
