/*
 * liveness.c
 *		From any state a saga halts by itself, and from a stuck one it can be brought to an end.
 *
 * This plays the executor: it makes the move that saga_next_move() names, when
 * that is due.
 */
#include "model.h"

/* Far more than a saga needs that gives each phase a few attempts. */
#define MAX_MOVES (20 * MAX_STEPS)

/* How the world treats a saga. */
typedef enum World
{
	HOSTILE, /* every routine breaks, and nothing is ever answered */
	KIND,	 /* everything succeeds */
} World;

static SagaEvent
event_of_move(const SagaPlan *plan, const Saga *saga, const SagaMove *move, World world,
			  int64_t now)
{
	SagaWork work = plan->steps[move->step].work[move->phase];
	SagaEvent event = {EVENT_SUCCEEDED, move->step, move->phase, 0, now, now, PAUSE};

	if (move->kind == MOVE_TIME_OUT)
		event.kind = EVENT_TIMED_OUT;
	else if (move->kind == MOVE_EXPIRE)
		event.kind = EVENT_EXPIRED;
	else if (saga->state.status == SAGA_QUEUED)
		event.kind = EVENT_ADMITTED;
	else if (move->kind == MOVE_WAIT)
		event.command = saga->branches[move->step].command;
	else if (move->kind == MOVE_ATTEMPT && work == WORK_LOCAL && world == HOSTILE)
		event.kind = EVENT_FAULTED;
	else if (move->kind == MOVE_ATTEMPT && work != WORK_LOCAL && work != WORK_NONE)
	{
		event.kind = EVENT_BEGUN;
		event.command = work == WORK_REMOTE ? THIS_COMMAND : 0;
	}
	return event;
}

static const char *
check_timing(const Saga *saga, const SagaMove *move, int64_t now)
{
	if (move->kind == MOVE_EXPIRE && now < saga->state.deadline)
		return "the saga expires before its deadline";
	if (move->kind == MOVE_TIME_OUT && now < NOW + TIMEOUT)
		return "a step times out early";
	if (move->kind == MOVE_WAKE && now < NOW + SLEEP)
		return "a timer rings early";
	if (move->kind == MOVE_WAIT && move->due <= now)
		return "a wait is over, and nothing comes of it";
	return NULL;
}

static const char *
run_to_halt(const SagaPlan *plan, Saga *saga, World world)
{
	const SagaEvent expiry = {.kind = EVENT_EXPIRED};
	int64_t now = NOW;

	for (int moves = 0; moves < MAX_MOVES; moves++)
	{
		SagaMove move = saga_next_move(plan, &saga->state, now);
		const char *wrong = check_timing(saga, &move, now);
		bool answered = move.kind == MOVE_WAIT && world == KIND;
		SagaEvent event;

		if ((move.kind == MOVE_NONE) != saga_has_halted(saga->state.status))
			return move.kind == MOVE_NONE ? "it has no move, yet has not halted"
										  : "it moves after its halt";
		if (wrong || move.kind == MOVE_NONE)
			return wrong;

		if (move.due == SAGA_NEVER && saga->state.status != SAGA_QUEUED)
			return "it waits for ever";
		if (move.due > now && move.due != SAGA_NEVER && !answered)
		{
			if (move.due > saga->state.deadline && saga_accepts(plan, &saga->state, &expiry))
				return "the saga sleeps through its deadline";
			now = move.due;
			continue;
		}

		event = event_of_move(plan, saga, &move, world, now);
		if (!saga_transition(plan, &saga->state, &event).taken)
			return "it rejects the outcome of its own move";
	}
	return "it never halts";
}

static const char *
check_halts(const SagaPlan *plan, const Saga *from, int64_t deadline)
{
	Saga saga;

	saga_copy(&saga, from);
	saga.state.deadline = deadline;
	return run_to_halt(plan, &saga, HOSTILE);
}

/* The time of the steps and that of the saga are long up, which must not be in the way. */
static const char *
check_way_out(const SagaPlan *plan, const Saga *from)
{
	const SagaEvent retry = {.kind = EVENT_RETRIED, .began_at = NOW, .now = NOW};
	Saga saga;
	const char *wrong;

	saga_copy(&saga, from);
	for (int i = 0; i < plan->nsteps; i++)
		saga.branches[i].began_at -= TIMEOUT;
	saga.state.deadline = 0;
	saga_transition(plan, &saga.state, &retry);
	wrong = run_to_halt(plan, &saga, KIND);
	return wrong || saga_has_ended(saga.state.status) ? wrong : "a retry is no way out";
}

const char *
liveness_check(const SagaPlan *plan, const Saga *saga)
{
	const char *wrong = check_halts(plan, saga, SAGA_NEVER);

	if (!wrong)
		wrong = check_halts(plan, saga, NOW);
	if (!wrong)
		wrong = check_halts(plan, saga, NOW + 1);
	if (!wrong && saga->state.status == SAGA_STUCK)
		wrong = check_way_out(plan, saga);
	return wrong;
}
