"""A short run with every fault.  Its evidence is then falsified, which the checker must see."""

import itertools
import pickle
import sys

import pytest

from devcluster import Installation

from .checker import violations
from .faults import KILLS, OTHERS
from .run import run
from .workload import SINKS

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc"),
    pytest.mark.timeout(600),
]


@pytest.fixture(scope="module")
def genuine():
    with Installation() as installation:
        return run(installation, seed=1, kills=len(KILLS), messages=10_000)


@pytest.fixture
def evidence(genuine):
    return pickle.loads(pickle.dumps(genuine))  # Far quicker than deepcopy.


def records_of(evidence, sink):
    return (evidence.deliveries | evidence.effects)[sink]


def a_transfer(evidence, status):
    return next(id for id, ended in evidence.sagas if ended == status)


def kinds(evidence):
    return set(violations(evidence))


def test_guarantees_hold_through_every_fault(genuine):
    assert violations(genuine) == {}
    assert genuine.faults.keys() == (KILLS | OTHERS).keys()
    assert len(genuine.written) >= 10_000
    assert all(records_of(genuine, sink) for sink in SINKS)
    assert {status for _, status in genuine.sagas} == {"completed", "compensated"}


@pytest.mark.parametrize("sink", SINKS)
def test_checker_sees_a_lost_message(evidence, sink):
    records = records_of(evidence, sink)
    records[:] = [record for record in records if record != records[-1]]
    assert kinds(evidence) == {"lost"}


@pytest.mark.parametrize("sink", SINKS)
def test_checker_sees_a_message_whose_commit_was_taken_back(evidence, sink):
    token, _ = records_of(evidence, sink)[0]
    evidence.written = [row for row in evidence.written if row[0] != token]
    assert any(case.startswith(sink) for case in violations(evidence)["phantom"])


def test_checker_sees_a_phantom_that_the_receiver_declined(evidence):
    evidence.declined["single"].append((-1, "an id"))
    assert kinds(evidence) == {"phantom"}


@pytest.mark.parametrize("sink", SINKS)
def test_checker_sees_a_message_that_overtook_another_of_its_key(evidence, sink):
    records = records_of(evidence, sink)
    due = [row for row in evidence.written if row[1] in SINKS[sink]]
    second = next(b[0] for a, b in itertools.pairwise(due) if a[2] == b[2])
    records.sort(key=lambda record: record[0] != second)
    assert kinds(evidence) == {"order"}


@pytest.mark.parametrize("sink", ["handler", "pull", "far handler"])
def test_checker_sees_an_effect_that_happened_twice(evidence, sink):
    evidence.effects[sink].append(evidence.effects[sink][0])
    assert kinds(evidence) == {"repeated effect"}


def test_checker_takes_a_repeated_request_only_under_the_same_id(evidence):
    records = evidence.deliveries["single"]
    records.append(records[0])
    assert kinds(evidence) == set()
    records.append((records[0][0], "another id"))
    assert kinds(evidence) == {"changed id"}


def test_checker_sees_missing_money(evidence):
    evidence.balances[0] -= 1
    assert kinds(evidence) == {"money"}


@pytest.mark.parametrize("status", ["queued", "running", "compensating", "stuck"])
def test_checker_sees_a_saga_that_has_not_ended(evidence, status):
    evidence.sagas[0] = (evidence.sagas[0][0], status)
    assert kinds(evidence) == {"unended saga"}


def test_checker_sees_a_lost_saga(evidence):
    evidence.sagas.pop()
    assert kinds(evidence) == {"lost"}


def test_checker_sees_a_saga_whose_start_was_taken_back(evidence):
    evidence.transfers.pop()
    assert kinds(evidence) == {"phantom"}


@pytest.mark.parametrize(
    ("status", "leg"),
    [("completed", "credit"), ("completed", "refund"), ("compensated", "confirm")],
)
def test_checker_sees_a_step_too_many(evidence, status, leg):
    evidence.legs.append((a_transfer(evidence, status), leg))
    assert kinds(evidence) == {"saga's effects"}


def test_checker_sees_a_crash_that_no_fault_explains(evidence):
    evidence.accidents.append("relay (PID 1) was terminated by signal 11")
    assert kinds(evidence) == {"accident"}
