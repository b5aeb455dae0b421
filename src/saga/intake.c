/*
 * intake.c
 *		Acting on a saga's mail, and on locks that have come free.
 *
 * Mail goes from the mailbox into the history, whether or not it has an effect.
 * Only a signal that has come early stays, until its step waits for it.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/xact.h"

#include "common/json.h"
#include "saga/intake.h"
#include "saga/lock.h"

/* A refusal's reason in words: the data itself, or the member that usually holds them. */
static const char *
reason_of(const Mail *mail)
{
	static const char *const members[] = {"error", "reason", "message"};
	JsonbValue value;

	if (mail->data == NULL)
		return NULL;
	for (size_t i = 0; i < lengthof(members); i++)
	{
		JsonbValue *member = json_member(&mail->data->root, members[i]);

		if (member && member->type == jbvString)
			return history_clip(json_value_text(member));
	}
	if (JsonbExtractScalar(&mail->data->root, &value) && value.type == jbvNull)
		return NULL;
	return history_clip(JB_ROOT_IS_SCALAR(mail->data)
							? json_value_text(&value)
							: slice_of_cstring(JsonbToCString(NULL, &mail->data->root, 0)));
}

static Outcome
outcome_of_mail(EventKind kind, const Mail *mail)
{
	return (Outcome){
		.kind = kind,
		.step = SAGA_NO_STEP,
		.began_at = mail->posted_at,
		.result = mail->data,
		.actor = mail->actor,
	};
}

static Outcome
outcome_of_answer(const Mail *mail)
{
	return outcome_of_mail(mail->ok ? EVENT_SUCCEEDED : EVENT_REFUSED, mail);
}

/* For a fault too.  It has no step if the history has lost the command. */
static Outcome
outcome_of_reply(const Instance *instance, const Mail *mail)
{
	Outcome outcome = outcome_of_answer(mail);
	SentCommand command;

	outcome.command = pg_strtoint64(mail->subject);
	if (history_find_command(&instance->id, outcome.command, &command))
	{
		outcome.step = command.step;
		outcome.phase = command.phase;
		outcome.attempt = command.attempt;
	}
	return outcome;
}

static bool
expects(const Instance *instance, int step, SagaPhase phase, const char *signal)
{
	const char *name = instance->definition->steps[step].actions[phase].signal;

	return name && strcmp(name, signal) == 0;
}

/* It has no step unless one is waiting for it now. */
static Outcome
outcome_of_signal(const Instance *instance, const Mail *mail)
{
	Outcome outcome = outcome_of_answer(mail);

	for (int i = instance->definition->plan.nsteps - 1; i >= 0; i--)
	{
		const Branch *branch = &instance->state.branches[i];

		if (branch->waiting && expects(instance, i, saga_phase_of(branch), mail->subject))
		{
			outcome.step = i;
			outcome.phase = saga_phase_of(branch);
			outcome.attempt = branch->attempts + 1;
		}
	}
	return outcome;
}

/* Is the phase under way, stuck, or still to come? */
static bool
is_open(const Instance *instance, int step, SagaPhase phase)
{
	const Branch *branch = &instance->state.branches[step];
	bool forward = instance->state.culprit == SAGA_NO_STEP;

	if (saga_has_ended(instance->state.status))
		return false;
	if (saga_is_under_way(branch) || saga_is_stuck(branch))
		return phase >= saga_phase_of(branch);
	if (branch->progress == STEP_AHEAD)
		return forward;
	return phase == PHASE_COMPENSATION &&
		   (branch->progress == STEP_DONE || branch->progress == STEP_DOUBTFUL);
}

/* Is a step left for this signal, once each of the earlier ones has had its own? */
static bool
has_use_for(const Instance *instance, const char *signal, List *earlier)
{
	const SagaPlan *plan = &instance->definition->plan;
	bool retries_refusals = true;
	int open = 0;
	ListCell *cell;

	for (int i = 0; i < plan->nsteps; i++)
	{
		for (int phase = 0; phase < SAGA_PHASES; phase++)
		{
			if (expects(instance, i, phase, signal) && is_open(instance, i, phase))
			{
				open++;
				retries_refusals &= saga_must_succeed(plan, i, phase);
			}
		}
	}
	foreach (cell, earlier)
	{
		const Mail *mail = lfirst(cell);

		if (strcmp(mail->subject, signal) == 0 && (mail->ok || !retries_refusals))
			open--;
	}
	return open > 0;
}

static bool
answers(const Instance *instance, const Outcome *outcome)
{
	return outcome->step != SAGA_NO_STEP && outcome_fits(instance, outcome);
}

bool
intake_would_move(const Instance *instance, const Mail *mail)
{
	Outcome outcome;

	if (mail->kind != MAIL_REPLY && mail->kind != MAIL_SIGNAL)
		return false;
	outcome = mail->kind == MAIL_REPLY ? outcome_of_reply(instance, mail)
									   : outcome_of_signal(instance, mail);
	return answers(instance, &outcome);
}

bool
intake_would_take(const Instance *instance, const Mail *mail, List *earlier)
{
	if (mail->kind == MAIL_SIGNAL)
		return has_use_for(instance, mail->subject, earlier);
	if (mail->kind == MAIL_CANCEL)
		return earlier == NIL && outcome_fits(instance, &(Outcome){.kind = EVENT_CANCELED});
	return earlier == NIL && intake_would_move(instance, mail);
}

/* "what" names the mail, as in: signal "paid". */
static void
take_answer(Instance *instance, const Mail *mail, Outcome outcome, const char *what,
			TimestampTz now)
{
	if (!answers(instance, &outcome))
		outcome.detail = psprintf("%s was no longer awaited", what);
	else if (mail->data &&
			 toast_raw_datum_size(instance->data) + VARSIZE(mail->data) > JSON_MAX_BYTES)
		outcome.detail = psprintf("%s would make the saga's data too large", what);
	else
	{
		if (!mail->ok)
			outcome.error = reason_of(mail);
		if (!mail->ok && outcome.error == NULL)
			outcome.error = psprintf("%s was a refusal", what);
		outcome_apply(instance, &outcome, now);
		return;
	}
	history_append(instance, &outcome, "ignored", now);
}

/* Delivery goes on trying under the same token, so this is no event for the transition. */
static void
take_fault(Instance *instance, const Mail *mail, TimestampTz now)
{
	Outcome outcome = outcome_of_reply(instance, mail);

	if (!answers(instance, &outcome) || !saga_is_under_way(&instance->state.branches[outcome.step]))
		return;
	outcome.error = mail->note;
	history_append(instance, &outcome, "faulted", now);
	instance->error = mail->note;
	instance->updated_at = now;
}

static void
take_cancel(Instance *instance, const Mail *mail, TimestampTz now)
{
	Outcome outcome = outcome_of_mail(EVENT_CANCELED, mail);
	const SagaState *state = &instance->state;

	if (outcome_fits(instance, &outcome))
	{
		outcome.step = instance_step(instance, now);
		outcome.error = mail->note ? psprintf("canceled: %s", mail->note) : "canceled";
		outcome_apply(instance, &outcome, now);
		return;
	}
	outcome.detail = psprintf("cancel%s%s%s came after %s", mail->note ? " (" : "",
							  mail->note ? mail->note : "", mail->note ? ")" : "",
							  saga_has_ended(state->status)	   ? "the saga had ended"
							  : state->culprit != SAGA_NO_STEP ? "the saga had turned back"
															   : "the pivot may have run");
	history_append(instance, &outcome, "declined", now);
}

/* False for a signal that is to be kept, beside those in "early". */
static bool
take(Instance *instance, const Mail *mail, List *early, TimestampTz now)
{
	Outcome outcome;

	switch (mail->kind)
	{
		case MAIL_REPLY:
			take_answer(instance, mail, outcome_of_reply(instance, mail), "the reply", now);
			break;
		case MAIL_FAULT:
			take_fault(instance, mail, now);
			break;
		case MAIL_CANCEL:
			take_cancel(instance, mail, now);
			break;
		case MAIL_SIGNAL:
			outcome = outcome_of_signal(instance, mail);
			if (outcome.step == SAGA_NO_STEP && has_use_for(instance, mail->subject, early))
				return false;
			take_answer(instance, mail, outcome, psprintf("signal \"%s\"", mail->subject), now);
			break;
	}
	return true;
}

bool
intake_run(Instance *instance, TimestampTz now)
{
	int64 events = instance->events;
	List *early = NIL;
	ListCell *cell;

	foreach (cell, mail_read(&instance->id, NULL, NULL, PG_INT32_MAX))
	{
		if (!take(instance, lfirst(cell), early, now))
			early = lappend(early, lfirst(cell));
		else
		{
			mail_remove(lfirst(cell));
			CommandCounterIncrement();
		}
	}
	if (instance->state.status == SAGA_QUEUED && now < instance->state.deadline &&
		lock_acquire(instance))
		outcome_apply(instance,
					  &(Outcome){.kind = EVENT_ADMITTED,
								 .step = SAGA_NO_STEP,
								 .began_at = instance->started_at},
					  now);
	return instance->events != events;
}

void
intake_after_move(Instance *instance, const Outcome *outcome, TimestampTz now)
{
	outcome_apply(instance, outcome, now);
	if (outcome->kind == EVENT_BEGUN &&
		instance->definition->plan.steps[outcome->step].work[outcome->phase] == WORK_SIGNAL)
		intake_run(instance, now);
}
