"""Reading saved states."""

import pytest

from raydali.errors import StateError
from raydali.order.schedule import Step
from raydali.order.state import load_state, save_state

FINGERPRINT = {"length": 10, "shuffle": True, "weights": None, "names": "abc"}
STATE = save_state(Step(7, 2, 4), FINGERPRINT)


def test_a_state_that_has_delivered_everything_starts_the_next_epoch():
    assert load_state(STATE, FINGERPRINT) == Step(7, 2, 4)
    assert load_state({**STATE, "delivered": 10}, FINGERPRINT) == Step(7, 3, 0)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (None, r"state_dict\(\) returned, but got None"),
        ({"batches": STATE}, r"state_dict\(\) returned"),
        ({**STATE, "version": 3}, "format version 3"),
        ({**STATE, "epoch": -1}, "'epoch' should be a whole number"),
        ({**STATE, "seed": "7"}, "'seed' should be a whole number"),
        ({**STATE, "delivered": True}, "'delivered' should be a whole number"),
        ({**STATE, "delivered": 11}, "11 of 10"),
        ({**STATE, "fingerprint": None}, "no 'fingerprint'"),
        ({**STATE, "fingerprint": {**FINGERPRINT, "length": 12}}, "length was 12 and is now 10"),
    ],
)
def test_an_unusable_state_is_refused_with_the_reason(state, message):
    with pytest.raises(StateError, match=message):
        load_state(state, FINGERPRINT)
