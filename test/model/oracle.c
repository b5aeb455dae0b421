/*
 * oracle.c
 *		What a saga may do, given what has really happened.
 *
 * The promise is that a saga is completed, or compensated in reverse order, or
 * stuck for a reason; that it is never compensated after its pivot; and that it
 * never reports an end that it has not reached.  A saga that did nothing would
 * keep much of that, so the table of outcomes in docs/sagas.md is here too, and
 * says what must happen.
 */
#include "model.h"

static bool
may_have_happened(const Task *task)
{
	return task->effect == EFFECT_POSSIBLE || task->effect == EFFECT_CERTAIN;
}

static bool
has_action(const SagaPlan *plan, int step)
{
	return plan->steps[step].work[PHASE_ACTION] != WORK_NONE;
}

static bool
is_past_pivot(const SagaPlan *plan, const Record *record)
{
	return plan->pivot != SAGA_NO_STEP &&
		   record->tasks[plan->pivot][PHASE_ACTION].effect != EFFECT_NONE;
}

/* Is something left of this step that its compensation would remove? */
static bool
is_owed(const SagaPlan *plan, const Record *record, int step)
{
	return plan->steps[step].work[PHASE_COMPENSATION] != WORK_NONE &&
		   may_have_happened(&record->tasks[step][PHASE_ACTION]) &&
		   record->tasks[step][PHASE_COMPENSATION].effect != EFFECT_CERTAIN;
}

static bool
has_succeeded(const Record *record, int step)
{
	const Task *action = &record->tasks[step][PHASE_ACTION];

	return action->effect == EFFECT_CERTAIN || action->effect == EFFECT_WAIVED;
}

/* A step with no action stands for work that the starting transaction has done. */
Record
oracle_start(const SagaPlan *plan, bool has_locks)
{
	Record record = {.has_locks = has_locks};

	for (int i = 0; i < plan->nsteps; i++)
		if (!has_action(plan, i))
			record.tasks[i][PHASE_ACTION].effect = EFFECT_CERTAIN;
	return record;
}

/*
 * The promise
 */

static bool
is_working_on(const SagaState *state, int step, SagaPhase phase)
{
	const Branch *branch = &state->branches[step];

	return (saga_is_under_way(branch) || saga_is_stuck(branch)) && saga_phase_of(branch) == phase;
}

static const char *
check_action(const SagaPlan *plan, const Record *record, int step)
{
	if (has_action(plan, step) && !record->has_locks)
		return "an action starts without the locks";
	for (int i = 0; plan->steps[i].stage < plan->steps[step].stage; i++)
		if (!has_succeeded(record, i))
			return "an action starts before an earlier one has succeeded";
	return NULL;
}

static const char *
check_compensation(const SagaPlan *plan, const Record *record, const SagaState *state, int step)
{
	if (record->tasks[step][PHASE_COMPENSATION].effect == EFFECT_CERTAIN)
		return "a compensation runs again after its success";
	if (!is_owed(plan, record, step))
		return "a step is compensated that has nothing to undo";
	for (int i = 0; i < plan->nsteps; i++)
	{
		if (is_working_on(state, i, PHASE_ACTION))
			return "a compensation starts before all branches have settled";
		if (plan->steps[i].stage > plan->steps[step].stage && is_owed(plan, record, i))
			return "a compensation starts before that of a later step";
	}
	return NULL;
}

const char *
oracle_check_promise(const SagaPlan *plan, const Record *record, const SagaState *state)
{
	bool backward = state->culprit != SAGA_NO_STEP || state->status == SAGA_COMPENSATING ||
					state->status == SAGA_COMPENSATED;
	bool has_reason = false;

	if (backward && is_past_pivot(plan, record))
		return "it turns back though the pivot may have run";
	if (backward && !record->has_cause)
		return "it turns back for no cause";

	for (int i = 0; i < plan->nsteps; i++)
	{
		const Task *tasks = record->tasks[i];
		const char *wrong = NULL;

		if (state->status == SAGA_COMPLETED && (!has_succeeded(record, i) || record->has_cause))
			wrong = "it is reported completed though a step has not succeeded";
		else if (state->status == SAGA_COMPENSATED && is_owed(plan, record, i))
			wrong = "it is reported compensated though an effect may remain";
		else if (is_working_on(state, i, PHASE_ACTION))
			wrong = check_action(plan, record, i);
		else if (is_working_on(state, i, PHASE_COMPENSATION))
			wrong = check_compensation(plan, record, state, i);
		if (wrong)
			return wrong;
		has_reason |= tasks[PHASE_ACTION].overdue || tasks[PHASE_COMPENSATION].overdue;
	}
	return state->status == SAGA_STUCK && !has_reason ? "it is stuck for no reason" : NULL;
}

/*
 * The table of outcomes
 */

/* Actions are open in the first stage that is unsettled; compensations in the last that is owed. */
Outlook
oracle_outlook(const SagaPlan *plan, const Record *record)
{
	Outlook outlook = {.status = record->has_cause ? SAGA_COMPENSATED : SAGA_COMPLETED};
	SagaPhase phase = PHASE_ACTION;
	int stage = -1;

	for (int i = plan->nsteps - 1; i >= 0; i--)
		if (!record->tasks[i][PHASE_ACTION].closed)
			stage = plan->steps[i].stage;
	if (stage < 0 && record->has_cause)
	{
		phase = PHASE_COMPENSATION;
		for (int i = 0; i < plan->nsteps; i++)
			if (is_owed(plan, record, i))
				stage = plan->steps[i].stage;
	}

	for (int i = 0; i < plan->nsteps; i++)
	{
		const Task *task = &record->tasks[i][phase];

		if (plan->steps[i].stage != stage ||
			(phase == PHASE_ACTION ? task->closed : !is_owed(plan, record, i)))
			continue;
		if (phase == PHASE_ACTION && has_action(plan, i) && !record->has_locks)
			return (Outlook){.status = SAGA_QUEUED};

		outlook.open[i][phase] = true;
		if (!task->overdue)
			outlook.status = record->has_cause ? SAGA_COMPENSATING : SAGA_RUNNING;
		else if (saga_has_ended(outlook.status))
			outlook.status = SAGA_STUCK;
	}
	return outlook;
}

const char *
oracle_check_course(const SagaPlan *plan, const Outlook *outlook, const Record *record,
					const SagaState *state)
{
	if (record->has_cause && state->culprit == SAGA_NO_STEP)
		return "it goes on though it has cause to turn back";
	for (int i = 0; i < plan->nsteps; i++)
	{
		for (SagaPhase phase = 0; phase < SAGA_PHASES; phase++)
		{
			bool open = outlook->open[i][phase];

			if (is_working_on(state, i, phase) != open)
				return open ? "work is dropped or not begun" : "work goes on that should not";
			if (open && saga_is_stuck(&state->branches[i]) != record->tasks[i][phase].overdue)
				return "a step is stuck too early, or not when its time is up";
		}
	}
	return state->status != outlook->status ? "the status is wrong" : NULL;
}

static bool
task_expects(const SagaPlan *plan, const Task *task, const SagaEvent *event)
{
	SagaWork work = plan->steps[event->step].work[event->phase];
	bool takes_time = work != WORK_NONE && work != WORK_LOCAL;
	bool is_out = task->effect == EFFECT_POSSIBLE;
	bool may_try = !task->awaited && !task->overdue;

	switch (event->kind)
	{
		case EVENT_SUCCEEDED:
		case EVENT_REFUSED:
			/* An answer counts however late it is, as long as the saga still depends on it. */
			if (is_out || event->command != 0)
				return is_out && event->command == THIS_COMMAND;
			return task->awaited || (may_try && (!takes_time || event->kind == EVENT_REFUSED));
		case EVENT_BEGUN:
			if (work == WORK_REMOTE)
				return may_try && event->command == THIS_COMMAND;
			return may_try && takes_time && event->command == 0;
		case EVENT_SKIPPED:
			return may_try && !is_out && event->phase == PHASE_ACTION;
		case EVENT_FAULTED:
			return may_try;
		case EVENT_TIMED_OUT:
			return !task->overdue;
		case EVENT_CONFIRMED:
			return task->overdue;
		default:
			return task->overdue && event->step == plan->pivot;
	}
}

/* Is this event news?  If not it is a duplicate, or late, or out of place. */
bool
oracle_expects(const SagaPlan *plan, const Record *record, const Outlook *outlook,
			   const SagaEvent *event)
{
	switch (event->kind)
	{
		case EVENT_ADMITTED:
			return outlook->status == SAGA_QUEUED;
		case EVENT_RETRIED:
			return outlook->status == SAGA_STUCK;
		case EVENT_EXPIRED:
		case EVENT_CANCELED:
			if (saga_has_ended(outlook->status) || is_past_pivot(plan, record))
				return false;
			/* The deadline also ends the wait for the other branches of a group that has failed. */
			for (int i = 0; event->kind == EVENT_EXPIRED && i < plan->nsteps; i++)
				if (outlook->open[i][PHASE_ACTION])
					return true;
			return !record->has_cause;
		default:
			return outlook->open[event->step][event->phase] &&
				   task_expects(plan, &record->tasks[event->step][event->phase], event);
	}
}

static void
close_task(Task *task, Effect effect)
{
	*task = (Task){.effect = effect, .closed = true};
}

/* No further action starts.  A command that is out may be left to answer. */
static void
note_cause(const SagaPlan *plan, Record *record, bool await_commands)
{
	record->has_cause = true;
	for (int i = 0; i < plan->nsteps; i++)
	{
		Task *action = &record->tasks[i][PHASE_ACTION];

		if (!await_commands || action->effect != EFFECT_POSSIBLE)
			close_task(action, action->effect);
	}
}

static void
note_failure(const SagaPlan *plan, Record *record, const SagaEvent *event)
{
	Task *task = &record->tasks[event->step][event->phase];
	bool refused = event->kind == EVENT_REFUSED || event->kind == EVENT_DENIED;
	bool time_is_up = event->kind == EVENT_TIMED_OUT || event->now >= NOW + GIVE_UP_AFTER;
	bool no_way_back;

	if (refused && task->effect == EFFECT_POSSIBLE)
		task->effect = EFFECT_NONE;
	if (event->kind != EVENT_TIMED_OUT)
		task->awaited = false;

	no_way_back = event->phase == PHASE_COMPENSATION || is_past_pivot(plan, record);
	if (no_way_back)
		task->overdue |= time_is_up;
	else if (refused || time_is_up)
	{
		close_task(task, task->effect);
		note_cause(plan, record, true);
	}
}

void
oracle_note(const SagaPlan *plan, Record *record, const SagaEvent *event)
{
	Task *task = &record->tasks[event->step][event->phase];

	switch (event->kind)
	{
		case EVENT_SUCCEEDED:
		case EVENT_CONFIRMED:
			close_task(task, EFFECT_CERTAIN);
			break;
		case EVENT_SKIPPED:
			close_task(task, EFFECT_WAIVED);
			break;
		case EVENT_BEGUN:
			task->awaited = true;
			if (event->command != 0)
				task->effect = EFFECT_POSSIBLE;
			break;
		case EVENT_REFUSED:
		case EVENT_DENIED:
		case EVENT_FAULTED:
		case EVENT_TIMED_OUT:
			note_failure(plan, record, event);
			break;
		case EVENT_ADMITTED:
			record->has_locks = true;
			break;
		case EVENT_EXPIRED:
		case EVENT_CANCELED:
			note_cause(plan, record, false);
			break;
		case EVENT_RETRIED:
			for (int i = 0; i < plan->nsteps; i++)
				for (SagaPhase phase = 0; phase < SAGA_PHASES; phase++)
					record->tasks[i][phase].overdue = record->tasks[i][phase].awaited = false;
			break;
	}
}
