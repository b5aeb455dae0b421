"""Deliberate faults in transition.c, each with the violation that must be reported for it."""

from typing import NamedTuple


class Fault(NamedTuple):
    name: str
    right: str
    wrong: str
    violation: str


FAULTS = [
    Fault(
        "an unanswered command counts as failed",
        "branch->command != 0 ? STEP_DOUBTFUL : STEP_FAILED",
        "STEP_FAILED",
        "it is reported compensated though an effect may remain",
    ),
    Fault(
        "a step that rolled back counts as doubtful",
        "branch->command != 0 ? STEP_DOUBTFUL : STEP_FAILED",
        "STEP_DOUBTFUL",
        "a step is compensated that has nothing to undo",
    ),
    Fault(
        "an unanswered pivot is abandoned",
        "!(step == plan->pivot && branch->command != 0)",
        "true",
        "it turns back though the pivot may have run",
    ),
    Fault(
        "a retry forgets that a command is out",
        ".command = branch->command,",
        "",
        "a stale event has an effect",
    ),
    Fault(
        "a refusal after the pivot turns back",
        "if (saga_must_succeed(plan, event->step, event->phase)) try_again",
        "if (event->phase == PHASE_COMPENSATION) try_again",
        "it turns back though the pivot may have run",
    ),
    Fault(
        "a refused compensation is dropped",
        "if (saga_must_succeed(plan, event->step, event->phase)) try_again",
        "if (saga_must_succeed(plan, event->step, PHASE_ACTION)) try_again",
        "it is reported compensated though an effect may remain",
    ),
    Fault(
        "all stages are compensated at once",
        "i >= 0 && plan->steps[i].stage == plan->steps[last].stage",
        "i >= 0",
        "a compensation starts before that of a later step",
    ),
    Fault(
        "compensation does not wait for other branches",
        "if (saga_is_under_way(branch)) return",
        "if (!forward && branch->progress == STEP_ACTING) start_compensations(plan, state); "
        "if (saga_is_under_way(branch)) return",
        "a compensation starts before all branches have settled",
    ),
    Fault(
        "a compensation leaves its step done",
        "event->phase == PHASE_ACTION ? STEP_DONE : STEP_COMPENSATED",
        "STEP_DONE",
        "a compensation runs again after its success",
    ),
    Fault(
        "a skipped step is compensated",
        "[event->step], STEP_SKIPPED)",
        "[event->step], STEP_DONE)",
        "a step is compensated that has nothing to undo",
    ),
    Fault(
        "a stuck compensation is passed over",
        "if (stuck) return",
        "if (stuck && forward) return",
        "it is reported compensated though an effect may remain",
    ),
    Fault(
        "a stuck action is reported completed",
        "return SAGA_STUCK;",
        "return forward ? SAGA_COMPLETED : SAGA_STUCK;",
        "it is reported completed though a step has not succeeded",
    ),
    Fault(
        "all stages start at once",
        "plan->steps[i].stage == plan->steps[first].stage",
        "(i == first || plan->steps[first].work[PHASE_ACTION] != WORK_NONE)",
        "an action starts before an earlier one has succeeded",
    ),
    Fault(
        "locks are not waited for",
        "return SAGA_QUEUED;",
        ";",
        "an action starts without the locks",
    ),
    Fault(
        "a fault is taken for a refusal",
        "case EVENT_FAULTED: try_again",
        "case EVENT_FAULTED: if (may_abandon(plan, state, event->step)) "
        "fail(plan, state, event->step); else try_again",
        "it turns back for no cause",
    ),
    Fault(
        "a reply to an earlier command is taken",
        "if (event->command != branch->command)",
        "if ((event->command != 0) != (branch->command != 0))",
        "a stale event has an effect",
    ),
    Fault(
        "a late reply is taken for the compensation's",
        "|| saga_phase_of(branch) != event->phase",
        "",
        "a stale event has an effect",
    ),
    Fault(
        "a second cancel is taken",
        "case EVENT_CANCELED: return",
        "case EVENT_CANCELED: return state->status == SAGA_COMPENSATING ||",
        "a stale event has an effect",
    ),
    Fault(
        "a stuck step ignores the reply that it waited for",
        "if (branch->waiting || branch->command != 0) return true;",
        "if (branch->waiting || branch->command != 0) return !stuck;",
        "an event is ignored that counts",
    ),
    Fault(
        "a stale event is counted as an attempt",
        "return (SagaEffects){.taken = false};",
        "return state->branches[event->step].attempts++, (SagaEffects){.taken = false};",
        "an event that is not taken changes the state",
    ),
    Fault(
        "each attempt gets the whole timeout",
        "if (!has_begun(branch)) branch->began_at = event->began_at; branch->attempts++;",
        "branch->began_at = event->began_at; branch->attempts++;",
        "it never halts",
    ),
    Fault(
        "a retry gives no new time",
        ".command = branch->command,",
        ".command = branch->command, .attempts = 1, .began_at = branch->began_at,",
        "a step times out early",
    ),
    Fault(
        "the saga's deadline holds after the pivot",
        "may_abandon(plan, state, step) ? state->deadline : SAGA_NEVER",
        "state->deadline",
        "it rejects the outcome of its own move",
    ),
    Fault(
        "the saga's deadline is never due",
        "may_abandon(plan, state, step) ? state->deadline : SAGA_NEVER",
        "SAGA_NEVER",
        "the saga sleeps through its deadline",
    ),
    Fault(
        "being stuck is announced twice",
        "&& state->status != before.status",
        "",
        "a halt is announced wrongly",
    ),
]
