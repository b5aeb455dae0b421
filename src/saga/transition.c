/*
 * transition.c
 *		What a saga does next: a state machine that touches nothing but its arguments.
 *
 * An event changes the branch of one step.  Once no branch is under way, the
 * saga goes on to the next stage or, if it has turned back, to the last stage
 * that has something to compensate.  A stuck branch holds it where it is.
 */
#include "saga/transition.h"

static int64_t
earlier(int64_t a, int64_t b)
{
	return a < b ? a : b;
}

static bool
is_under_way(const Branch *branch)
{
	return branch->progress == STEP_ACTING || branch->progress == STEP_COMPENSATING;
}

static SagaPhase
phase_of(const Branch *branch)
{
	return branch->progress == STEP_COMPENSATING ? PHASE_COMPENSATION : PHASE_ACTION;
}

static void
set_progress(Branch *branch, Progress progress)
{
	*branch = (Branch){.progress = progress};
}

/* From here on there is no way back, so a refusal is only a reason to try again. */
static bool
must_succeed(const SagaPlan *plan, int step, SagaPhase phase)
{
	return phase == PHASE_COMPENSATION || (plan->pivot != SAGA_NO_STEP && step > plan->pivot);
}

/* May the saga turn back without hearing how this phase went? */
static bool
may_abandon(const SagaPlan *plan, int step, SagaPhase phase)
{
	return !must_succeed(plan, step, phase) &&
		   !(step == plan->pivot && plan->steps[step].work[PHASE_ACTION] == WORK_REMOTE);
}

/* Local branches end at once, having had no effect.  Remote ones settle in their own time. */
static void
turn_back(const SagaPlan *plan, SagaState *state, int culprit)
{
	if (state->culprit == SAGA_NO_STEP)
		state->culprit = culprit;
	for (int i = 0; i < plan->nsteps; i++)
		if (state->branches[i].progress == STEP_ACTING &&
			plan->steps[i].work[PHASE_ACTION] == WORK_LOCAL)
			set_progress(&state->branches[i], STEP_FAILED);
}

static void
give_up(const SagaPlan *plan, SagaState *state, int step, SagaPhase phase)
{
	Branch *branch = &state->branches[step];

	if (!may_abandon(plan, step, phase))
	{
		branch->progress = phase == PHASE_ACTION ? STEP_STUCK : STEP_COMPENSATION_STUCK;
		return;
	}
	set_progress(branch,
				 plan->steps[step].work[PHASE_ACTION] == WORK_REMOTE ? STEP_DOUBTFUL : STEP_FAILED);
	turn_back(plan, state, step);
}

static void
try_again(const SagaPlan *plan, SagaState *state, const SagaEvent *event)
{
	Branch *branch = &state->branches[event->step];
	int64_t patience = plan->steps[event->step].give_up_after;

	if (branch->attempts++ == 0)
		branch->began_at = event->began_at;
	patience -= event->now - branch->began_at;

	if (patience <= 0)
		give_up(plan, state, event->step, event->phase);
	else
		branch->retry_at = event->now + earlier(event->pause, patience);
}

/* Start the first stage that has not run.  False if there is none. */
static bool
start_actions(const SagaPlan *plan, SagaState *state)
{
	int first = 0;

	while (first < plan->nsteps && state->branches[first].progress != STEP_AHEAD)
		first++;
	for (int i = first; i < plan->nsteps && plan->steps[i].stage == plan->steps[first].stage; i++)
		set_progress(&state->branches[i], STEP_ACTING);
	return first < plan->nsteps;
}

static bool
needs_compensation(const SagaPlan *plan, const SagaState *state, int step)
{
	Progress progress = state->branches[step].progress;

	return (progress == STEP_DONE || progress == STEP_DOUBTFUL) &&
		   plan->steps[step].work[PHASE_COMPENSATION] != WORK_NONE;
}

/* Start on the last stage that has something to compensate.  False if there is none. */
static bool
start_compensations(const SagaPlan *plan, SagaState *state)
{
	int last = plan->nsteps - 1;

	while (last >= 0 && !needs_compensation(plan, state, last))
		last--;
	for (int i = last; i >= 0 && plan->steps[i].stage == plan->steps[last].stage; i--)
		if (needs_compensation(plan, state, i))
			set_progress(&state->branches[i], STEP_COMPENSATING);
	return last >= 0;
}

static SagaStatus
advance(const SagaPlan *plan, SagaState *state)
{
	bool forward = state->culprit == SAGA_NO_STEP;
	bool stuck = false;

	for (const Branch *branch = state->branches; branch < state->branches + plan->nsteps; branch++)
	{
		if (is_under_way(branch))
			return forward ? SAGA_RUNNING : SAGA_COMPENSATING;
		stuck |= saga_is_stuck(branch);
	}
	if (stuck)
		return SAGA_STUCK;
	if (forward)
		return start_actions(plan, state) ? SAGA_RUNNING : SAGA_COMPLETED;
	return start_compensations(plan, state) ? SAGA_COMPENSATING : SAGA_COMPENSATED;
}

SagaState
saga_initial_state(const SagaPlan *plan, Branch *branches, int64_t deadline)
{
	SagaState state = {.deadline = deadline, .culprit = SAGA_NO_STEP, .branches = branches};

	for (int i = 0; i < plan->nsteps; i++)
		set_progress(&branches[i], STEP_AHEAD);
	state.status = advance(plan, &state);
	return state;
}

static bool
applies(const SagaPlan *plan, const SagaState *state, const SagaEvent *event)
{
	const Branch *branch = &state->branches[event->step];

	if (!is_under_way(branch) || phase_of(branch) != event->phase)
		return false;
	if (event->outcome == OUTCOME_SKIPPED)
		return event->phase == PHASE_ACTION;
	return event->outcome != OUTCOME_EXPIRED || may_abandon(plan, event->step, event->phase);
}

SagaEffects
saga_transition(const SagaPlan *plan, SagaState *state, const SagaEvent *event)
{
	Branch *branch = &state->branches[event->step];
	int culprit = state->culprit;

	if (!applies(plan, state, event))
		return (SagaEffects){.taken = false};

	switch (event->outcome)
	{
		case OUTCOME_SUCCEEDED:
			set_progress(branch, event->phase == PHASE_ACTION ? STEP_DONE : STEP_COMPENSATED);
			break;
		case OUTCOME_SKIPPED:
			set_progress(branch, STEP_SKIPPED);
			break;
		case OUTCOME_REFUSED:
			if (must_succeed(plan, event->step, event->phase))
				try_again(plan, state, event);
			else
			{
				set_progress(branch, STEP_FAILED);
				turn_back(plan, state, event->step);
			}
			break;
		case OUTCOME_FAULTED:
			try_again(plan, state, event);
			break;
		case OUTCOME_TIMED_OUT:
		case OUTCOME_EXPIRED:
			give_up(plan, state, event->step, event->phase);
			break;
	}

	state->status = advance(plan, state);
	return (SagaEffects){
		.taken = true,
		.turned_back = state->culprit != culprit,
		.halted = saga_has_halted(state->status),
	};
}

static SagaMove
move_of_branch(const SagaPlan *plan, const SagaState *state, int step, int64_t now)
{
	const Branch *branch = &state->branches[step];
	SagaPhase phase = phase_of(branch);
	int64_t expiry = may_abandon(plan, step, phase) ? state->deadline : SAGA_NEVER;
	int64_t timeout = (branch->attempts > 0 ? branch->began_at : now) + plan->steps[step].timeout;
	int64_t deadline = earlier(expiry, timeout);
	SagaMove move = {MOVE_ATTEMPT, step, phase, branch->attempts + 1, deadline, deadline};

	if (now >= deadline)
		move.kind = timeout <= expiry ? MOVE_TIME_OUT : MOVE_EXPIRE;
	else
		move.due = earlier(branch->attempts > 0 ? branch->retry_at : now, deadline);
	return move;
}

SagaMove
saga_next_move(const SagaPlan *plan, const SagaState *state, int64_t now)
{
	SagaMove next = {.kind = MOVE_NONE, .step = SAGA_NO_STEP, .due = SAGA_NEVER};

	for (int i = 0; i < plan->nsteps; i++)
	{
		if (is_under_way(&state->branches[i]))
		{
			SagaMove move = move_of_branch(plan, state, i, now);

			if (move.due < next.due)
				next = move;
		}
	}
	return next;
}
