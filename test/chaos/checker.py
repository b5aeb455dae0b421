"""Judges a run by what the receivers recorded and what the application's tables hold.

A token names one message.  It is never used again, even if its transaction is rolled back or lost.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

# The steps that may have had an effect, by how the saga ended.
LAWFUL_LEGS = {
    "completed": [["confirm", "credit", "debit", "receipt"]],
    "compensated": [[], ["debit", "refund"], ["credit", "debit", "recall", "refund"]],
}


@dataclass
class Evidence:
    written: list  # (token, topic, key) of each committed message, a key's in commit order
    topics: dict  # what each sink subscribes to
    deliveries: dict  # for each sink that is promised at least once, (token, id) as they came
    declined: dict  # the same for those that it saw and did not take
    effects: dict  # the same for each sink that is promised exactly once
    transfers: list  # those whose start has committed
    sagas: list  # (transfer, status)
    legs: list  # (transfer, step) for each effect of a step
    money: int  # at the start
    balances: list  # at the end
    accidents: list  # crashes and errors that no fault explains
    faults: dict = field(default_factory=dict)
    disk: str = ""
    segments: int = 0
    seconds: float = 0
    calm: float = 0


def violations(evidence):
    """Returns the cases of each kind; nothing if every guarantee held."""
    found = defaultdict(list)
    for kind, case in (*check_messages(evidence), *check_sagas(evidence)):
        found[kind].append(case)
    if evidence.accidents:
        found["accident"] = evidence.accidents
    return dict(found)


def check_messages(evidence):
    ids = {}
    for sink, records in (evidence.deliveries | evidence.effects).items():
        topics = set(evidence.topics[sink])
        due = {
            token: (key, place)
            for place, (token, topic, key) in enumerate(evidence.written)
            if topic in topics
        }
        for token, id in (*records, *evidence.declined.get(sink, [])):
            if token not in due:
                yield "phantom", f"{sink} got {token}"
            if ids.setdefault(token, id) != id:
                yield "changed id", f"{sink} got {token} as {id}, not {ids[token]}"

        seen, reached = set(), {}
        for token, _ in records:
            if token in seen:
                if sink in evidence.effects:
                    yield "repeated effect", f"{sink} applied {token} again"
            elif token in due:
                seen.add(token)
                key, place = due[token]
                if place < reached.get(key, 0):
                    later = evidence.written[reached[key]][0]
                    yield "order", f"{sink} got {token} of {key} after {later}"
                else:
                    reached[key] = place
        for token in sorted(due.keys() - seen):
            yield "lost", f"{sink} never got {token} of {due[token][0]}"


def check_sagas(evidence):
    if sum(evidence.balances) != evidence.money:
        yield "money", f"{evidence.money} became {sum(evidence.balances)}"

    committed, started = Counter(evidence.transfers), Counter(id for id, _ in evidence.sagas)
    legs = defaultdict(list)
    for transfer, name in evidence.legs:
        legs[transfer].append(name)
    for transfer in committed - started:
        yield "lost", f"transfer {transfer} has no saga"
    for transfer in {*(started - committed), *(legs.keys() - committed.keys())}:
        yield "phantom", f"transfer {transfer} ran without a start of its own"

    for transfer, status in evidence.sagas:
        if status not in LAWFUL_LEGS:
            yield "unended saga", f"transfer {transfer} is {status}"
        elif sorted(legs[transfer]) not in LAWFUL_LEGS[status]:
            yield "saga's effects", f"transfer {transfer} is {status} after {legs[transfer]}"


def figures(evidence):
    yield f"{evidence.seconds:.0f} s, of which {evidence.calm:.0f} s to settle after the last fault"
    for name, count in sorted(evidence.faults.items()):
        yield f"{count:11,} {name}" + (f" ({evidence.disk})" if name == "fill_disk" else "")
    yield f"{len(evidence.written):11,} messages, through {evidence.segments} segments of the ring"
    for sink, records in (evidence.deliveries | evidence.effects).items():
        distinct = len({token for token, _ in records})
        yield f"{distinct:11,} to {sink}, and {len(records) - distinct:,} duplicates"
    for status, count in sorted(Counter(status for _, status in evidence.sagas).items()):
        yield f"{count:11,} sagas {status}"
