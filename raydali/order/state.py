"""The saved state of an iterator, as versioned JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

from raydali.errors import StateError
from raydali.order.schedule import Step

VERSION = 2
_SINCE_VERSION_2 = ("contents",)


def save_state(step: Step, fingerprint: Mapping[str, Any]) -> dict[str, Any]:
    place = {name: value for name, value in step._asdict().items() if value or name != "read"}
    return {"version": VERSION, **place, "fingerprint": dict(fingerprint)}


def load_state(state: Any, fingerprint: Mapping[str, Any], version_1_listings: Sequence[str] = ()) -> Step:
    """The step at which `state` resumes, if it was saved over a dataset with this fingerprint.

    `version_1_listings` says what to change where the readers do not list their data as that version did.
    """
    if not isinstance(state, Mapping) or "version" not in state:
        raise StateError(f"Expected the dict that state_dict() returned, but got {state!r:.200}.")
    if state["version"] not in (1, VERSION):
        raise StateError(
            f"This state has format version {state['version']!r}, and this release reads versions up to "
            f"{VERSION}. Upgrade raydali to load it."
        )
    state = {"read": 0, **state}
    for name in Step._fields:
        value = state.get(name)
        if not isinstance(value, int) or isinstance(value, bool) or value < 0:
            raise StateError(f"The state is damaged: {name!r} should be a whole number, but is {value!r}.")
    saved = state.get("fingerprint")
    if not isinstance(saved, Mapping):
        raise StateError("The state is damaged: it has no 'fingerprint'.")
    if state["version"] == 1:
        if version_1_listings:
            raise StateError(
                "This state has format version 1, under which this data lists other samples or labels. "
                f"To resume it, {', and '.join(version_1_listings)}. Or leave it out and call set_epoch()."
            )
        fingerprint = {name: value for name, value in fingerprint.items() if name not in _SINCE_VERSION_2}
    differences = [
        f"{name} was {saved.get(name)!r} and is now {fingerprint.get(name)!r}"
        for name in {**saved, **fingerprint}
        if saved.get(name) != fingerprint.get(name)
    ]
    if differences:
        raise StateError(
            f"This state was saved over another dataset or order: {'; '.join(differences)}. "
            "Use the same data and reader arguments, or leave the state out and call set_epoch()."
        )
    step = Step(*(state[name] for name in Step._fields))
    if step.delivered > fingerprint["length"]:
        raise StateError(f"The state is damaged: {step.delivered} of {fingerprint['length']} were delivered.")
    return step.next_epoch() if step.delivered == fingerprint["length"] else step
