/*
 * transition.c
 *		What a saga does next: a state machine that touches nothing but its arguments.
 *
 * Most events change the branch of one step.  Once no branch is under way, the
 * saga goes on to the next stage or, if it has turned back, to the last stage
 * that has something to compensate.  A stuck branch holds it where it is, but
 * still takes the answer that it was waiting for.
 *
 * The only work whose outcome can be unknown is a command that is sent and
 * unanswered.  To abandon one is to compensate it, which a pivot does not allow.
 */
#include "saga/transition.h"

static int64_t
earlier(int64_t a, int64_t b)
{
	return a < b ? a : b;
}

static void
set_progress(Branch *branch, Progress progress)
{
	*branch = (Branch){.progress = progress};
}

static bool
has_begun(const Branch *branch)
{
	return branch->attempts > 0 || branch->waiting;
}

/* The first step that is under way, stuck or still to come; else the number of steps. */
static int
front(const SagaPlan *plan, const SagaState *state)
{
	int step = 0;

	while (step < plan->nsteps && (state->branches[step].progress == STEP_DONE ||
								   state->branches[step].progress == STEP_SKIPPED))
		step++;
	return step;
}

/* May the saga turn back without hearing how this step went? */
static bool
may_abandon(const SagaPlan *plan, const SagaState *state, int step)
{
	const Branch *branch = &state->branches[step];

	return !saga_must_succeed(plan, step, saga_phase_of(branch)) &&
		   !(step == plan->pivot && branch->command != 0);
}

static void
abandon(Branch *branch)
{
	set_progress(branch, branch->command != 0 ? STEP_DOUBTFUL : STEP_FAILED);
}

/* Commands that are out settle in their own time, unless "at_once".  The rest has had no effect. */
static void
turn_back(const SagaPlan *plan, SagaState *state, int culprit, bool at_once)
{
	if (state->culprit == SAGA_NO_STEP)
		state->culprit = culprit;
	for (int i = 0; i < plan->nsteps; i++)
	{
		Branch *branch = &state->branches[i];

		if (branch->progress == STEP_ACTING && plan->steps[i].work[PHASE_ACTION] != WORK_NONE &&
			(at_once || branch->command == 0))
			abandon(branch);
	}
}

static void
fail(const SagaPlan *plan, SagaState *state, int step)
{
	set_progress(&state->branches[step], STEP_FAILED);
	turn_back(plan, state, step, false);
}

static void
give_up(const SagaPlan *plan, SagaState *state, int step)
{
	Branch *branch = &state->branches[step];

	if (may_abandon(plan, state, step))
	{
		abandon(branch);
		turn_back(plan, state, step, false);
	}
	else
		branch->progress =
			saga_phase_of(branch) == PHASE_ACTION ? STEP_STUCK : STEP_COMPENSATION_STUCK;
}

static void
try_again(const SagaPlan *plan, SagaState *state, const SagaEvent *event)
{
	Branch *branch = &state->branches[event->step];
	int64_t patience = plan->steps[event->step].give_up_after;

	if (!has_begun(branch))
		branch->began_at = event->began_at;
	branch->attempts++;
	branch->waiting = false;
	patience -= event->now - branch->began_at;

	if (patience <= 0)
		give_up(plan, state, event->step);
	else
		branch->retry_at = event->now + earlier(event->pause, patience);
}

static void
begin(const SagaPlan *plan, Branch *branch, const SagaEvent *event)
{
	if (!has_begun(branch))
		branch->began_at = event->began_at;
	branch->waiting = true;
	branch->command = event->command;
	branch->retry_at = event->now + plan->steps[event->step].sleep[event->phase];
}

/* A command that was never answered may still be, so it is kept. */
static void
unstick(const SagaPlan *plan, SagaState *state)
{
	for (Branch *branch = state->branches; branch < state->branches + plan->nsteps; branch++)
		if (saga_is_stuck(branch))
			*branch = (Branch){
				.progress = branch->progress == STEP_STUCK ? STEP_ACTING : STEP_COMPENSATING,
				.command = branch->command,
			};
}

static SagaStatus
start_actions(const SagaPlan *plan, SagaState *state)
{
	int first = front(plan, state);

	if (first == plan->nsteps)
		return SAGA_COMPLETED;
	if (state->lacks_locks && plan->steps[first].work[PHASE_ACTION] != WORK_NONE)
		return SAGA_QUEUED;
	for (int i = first; i < plan->nsteps && plan->steps[i].stage == plan->steps[first].stage; i++)
		set_progress(&state->branches[i], STEP_ACTING);
	return SAGA_RUNNING;
}

static bool
needs_compensation(const SagaPlan *plan, const SagaState *state, int step)
{
	Progress progress = state->branches[step].progress;

	return (progress == STEP_DONE || progress == STEP_DOUBTFUL) &&
		   plan->steps[step].work[PHASE_COMPENSATION] != WORK_NONE;
}

static SagaStatus
start_compensations(const SagaPlan *plan, SagaState *state)
{
	int last = plan->nsteps - 1;

	while (last >= 0 && !needs_compensation(plan, state, last))
		last--;
	for (int i = last; i >= 0 && plan->steps[i].stage == plan->steps[last].stage; i--)
		if (needs_compensation(plan, state, i))
			set_progress(&state->branches[i], STEP_COMPENSATING);
	return last >= 0 ? SAGA_COMPENSATING : SAGA_COMPENSATED;
}

static SagaStatus
advance(const SagaPlan *plan, SagaState *state)
{
	bool forward = state->culprit == SAGA_NO_STEP;
	bool stuck = false;

	for (const Branch *branch = state->branches; branch < state->branches + plan->nsteps; branch++)
	{
		if (saga_is_under_way(branch))
			return forward ? SAGA_RUNNING : SAGA_COMPENSATING;
		stuck |= saga_is_stuck(branch);
	}
	if (stuck)
		return SAGA_STUCK;
	return forward ? start_actions(plan, state) : start_compensations(plan, state);
}

SagaState
saga_initial_state(const SagaPlan *plan, Branch *branches, int64_t deadline, bool lacks_locks)
{
	SagaState state = {
		.deadline = deadline,
		.culprit = SAGA_NO_STEP,
		.branches = branches,
		.lacks_locks = lacks_locks,
	};

	for (int i = 0; i < plan->nsteps; i++)
		set_progress(&branches[i], STEP_AHEAD);
	state.status = advance(plan, &state);
	return state;
}

static bool
may_turn_back(const SagaPlan *plan, const SagaState *state)
{
	return state->culprit == SAGA_NO_STEP && !saga_has_halted(state->status) &&
		   may_abandon(plan, state, front(plan, state));
}

/* Is an action still under way that the saga's deadline cuts short? */
static bool
awaits_commands(const SagaPlan *plan, const SagaState *state)
{
	for (int i = 0; i < plan->nsteps; i++)
		if (state->branches[i].progress == STEP_ACTING && may_abandon(plan, state, i))
			return true;
	return false;
}

static bool
step_accepts(const SagaPlan *plan, const Branch *branch, const SagaEvent *event)
{
	SagaWork work = plan->steps[event->step].work[event->phase];
	bool stuck = saga_is_stuck(branch);
	bool attempting = !stuck && !branch->waiting;
	bool immediate = work == WORK_NONE || work == WORK_LOCAL;

	if (!(stuck || saga_is_under_way(branch)) || saga_phase_of(branch) != event->phase)
		return false;

	switch (event->kind)
	{
		case EVENT_SUCCEEDED:
		case EVENT_REFUSED:
			if (event->command != branch->command)
				return false;
			if (branch->waiting || branch->command != 0)
				return true;
			return attempting && (immediate || event->kind == EVENT_REFUSED);
		case EVENT_SKIPPED:
			return attempting && event->phase == PHASE_ACTION && branch->command == 0;
		case EVENT_FAULTED:
			return attempting;
		case EVENT_BEGUN:
			return attempting && !immediate && (event->command != 0) == (work == WORK_REMOTE) &&
				   (branch->command == 0 || branch->command == event->command);
		case EVENT_TIMED_OUT:
			return !stuck;
		case EVENT_CONFIRMED:
			return stuck;
		case EVENT_DENIED:
			return stuck && !saga_must_succeed(plan, event->step, event->phase);
		default:
			return false;
	}
}

bool
saga_accepts(const SagaPlan *plan, const SagaState *state, const SagaEvent *event)
{
	switch (event->kind)
	{
		case EVENT_ADMITTED:
			return state->status == SAGA_QUEUED;
		case EVENT_EXPIRED:
			return may_turn_back(plan, state) || awaits_commands(plan, state);
		case EVENT_CANCELED:
			return may_turn_back(plan, state);
		case EVENT_RETRIED:
			return state->status == SAGA_STUCK;
		default:
			return step_accepts(plan, &state->branches[event->step], event);
	}
}

static void
apply(const SagaPlan *plan, SagaState *state, const SagaEvent *event)
{
	switch (event->kind)
	{
		case EVENT_SUCCEEDED:
		case EVENT_CONFIRMED:
			set_progress(&state->branches[event->step],
						 event->phase == PHASE_ACTION ? STEP_DONE : STEP_COMPENSATED);
			break;
		case EVENT_SKIPPED:
			set_progress(&state->branches[event->step], STEP_SKIPPED);
			break;
		case EVENT_REFUSED:
		case EVENT_DENIED:
			state->branches[event->step].command = 0;
			if (saga_must_succeed(plan, event->step, event->phase))
				try_again(plan, state, event);
			else
				fail(plan, state, event->step);
			break;
		case EVENT_FAULTED:
			try_again(plan, state, event);
			break;
		case EVENT_BEGUN:
			begin(plan, &state->branches[event->step], event);
			break;
		case EVENT_TIMED_OUT:
			give_up(plan, state, event->step);
			break;
		case EVENT_ADMITTED:
			state->lacks_locks = false;
			break;
		case EVENT_EXPIRED:
		case EVENT_CANCELED:
			turn_back(plan, state, front(plan, state), true);
			break;
		case EVENT_RETRIED:
			unstick(plan, state);
			break;
	}
}

SagaEffects
saga_transition(const SagaPlan *plan, SagaState *state, const SagaEvent *event)
{
	SagaState before = *state;

	if (!saga_accepts(plan, state, event))
		return (SagaEffects){.taken = false};

	apply(plan, state, event);
	state->status = advance(plan, state);
	return (SagaEffects){
		.taken = true,
		.turned_back = state->culprit != before.culprit,
		.halted = saga_has_halted(state->status) && state->status != before.status,
	};
}

/* The step must be under way. */
static SagaMove
move_of_step(const SagaPlan *plan, const SagaState *state, int step, int64_t now)
{
	const Branch *branch = &state->branches[step];
	SagaPhase phase = saga_phase_of(branch);
	bool sleeping = branch->waiting && plan->steps[step].work[phase] == WORK_TIMER;
	int64_t expiry = may_abandon(plan, state, step) ? state->deadline : SAGA_NEVER;
	int64_t began_at = has_begun(branch) ? branch->began_at : now;
	int64_t end = sleeping ? branch->retry_at : began_at + plan->steps[step].timeout;
	int64_t deadline = earlier(expiry, end);
	SagaMove move = {MOVE_WAIT, step, phase, branch->attempts + 1, deadline, deadline};

	if (now >= deadline)
		move.kind = expiry < end ? MOVE_EXPIRE : sleeping ? MOVE_WAKE : MOVE_TIME_OUT;
	else if (!branch->waiting)
	{
		move.kind = MOVE_ATTEMPT;
		move.due = earlier(branch->attempts > 0 ? branch->retry_at : now, deadline);
	}
	return move;
}

static bool
is_local(const SagaPlan *plan, const SagaMove *move)
{
	return plan->steps[move->step].work[move->phase] == WORK_LOCAL;
}

SagaMove
saga_next_move(const SagaPlan *plan, const SagaState *state, int64_t now)
{
	SagaMove next = {.kind = MOVE_NONE, .step = SAGA_NO_STEP, .due = SAGA_NEVER};

	if (state->status == SAGA_QUEUED)
		return (SagaMove){
			.kind = now >= state->deadline ? MOVE_EXPIRE : MOVE_WAIT,
			.step = front(plan, state),
			.due = state->deadline,
		};

	for (int i = 0; i < plan->nsteps; i++)
	{
		if (saga_is_under_way(&state->branches[i]))
		{
			SagaMove move = move_of_step(plan, state, i, now);

			/* Commands go out before a routine keeps us busy. */
			if (next.kind == MOVE_NONE || move.due < next.due ||
				(move.due == next.due && is_local(plan, &next) && !is_local(plan, &move)))
				next = move;
		}
	}
	return next;
}
