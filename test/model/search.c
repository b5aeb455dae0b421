/*
 * search.c
 *		A breadth-first walk over all the states of one definition.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#define MAX_STATES (1 << 18)
#define SLOTS (2 * MAX_STATES)

/* A saga and its record, in bytes without padding, to be hashed and compared. */
typedef struct Key
{
	Record record;
	uint8_t status, lacks_locks, has_turned_back;
	uint8_t progress[MAX_STEPS], waiting[MAX_STEPS], command[MAX_STEPS];
	uint8_t unused[7];

	/* Only an exact search tells states apart by these. */
	int8_t culprit;
	uint8_t has_failed[MAX_STEPS], began_at[MAX_STEPS], retry_at[MAX_STEPS];
	uint8_t unused_too[3];
} Key;

_Static_assert(offsetof(Key, culprit) % sizeof(uint64_t) == 0 &&
				   sizeof(Key) % sizeof(uint64_t) == 0,
			   "a key is hashed in words");

typedef struct Node
{
	Key key;
	const struct Node *parent;
	const SagaEvent *event; /* that led here from the parent */
	uint32_t slot;
} Node;

/* The events about one phase of one step.  "now" tells whether the retries are used up. */
static const SagaEvent task_events[] = {
	{EVENT_SUCCEEDED, .now = NOW},
	{EVENT_SUCCEEDED, .now = NOW, .command = THIS_COMMAND},
	{EVENT_SUCCEEDED, .now = NOW, .command = OTHER_COMMAND},
	{EVENT_REFUSED, .now = NOW},
	{EVENT_REFUSED, .now = NOW, .command = THIS_COMMAND},
	{EVENT_REFUSED, .now = NOW, .command = OTHER_COMMAND},
	{EVENT_REFUSED, .now = NOW + GIVE_UP_AFTER},
	{EVENT_REFUSED, .now = NOW + GIVE_UP_AFTER, .command = THIS_COMMAND},
	{EVENT_FAULTED, .now = NOW},
	{EVENT_FAULTED, .now = NOW + GIVE_UP_AFTER},
	{EVENT_BEGUN, .now = NOW},
	{EVENT_BEGUN, .now = NOW, .command = THIS_COMMAND},
	{EVENT_BEGUN, .now = NOW, .command = OTHER_COMMAND},
	{EVENT_SKIPPED, .now = NOW},
	{EVENT_TIMED_OUT, .now = NOW},
	{EVENT_CONFIRMED, .now = NOW},
	{EVENT_DENIED, .now = NOW},
};

static const EventKind saga_events[] = {EVENT_ADMITTED, EVENT_EXPIRED, EVENT_CANCELED,
										EVENT_RETRIED};

#define lengthof(array) (sizeof(array) / sizeof((array)[0]))

static const SagaPlan *plan;
static size_t key_size;
static SagaEvent events[lengthof(task_events) * SAGA_PHASES * MAX_STEPS + lengthof(saga_events)];
static int nevents;
static Node nodes[MAX_STATES];
static int nnodes;
static const Node *slots[SLOTS];

static void
list_events(void)
{
	nevents = 0;
	for (int step = 0; step < plan->nsteps; step++)
		for (SagaPhase phase = 0; phase < SAGA_PHASES; phase++)
			for (const SagaEvent *e = task_events; e < task_events + lengthof(task_events); e++)
				events[nevents++] =
					(SagaEvent){e->kind, step, phase, e->command, NOW, e->now, PAUSE};
	for (size_t i = 0; i < lengthof(saga_events); i++)
		events[nevents++] = (SagaEvent){saga_events[i], .began_at = NOW, .now = NOW};
}

static Key
pack(const Saga *saga, const Record *record)
{
	Key key = {
		.record = *record,
		.status = saga->state.status,
		.lacks_locks = saga->state.lacks_locks,
		.has_turned_back = saga->state.culprit != SAGA_NO_STEP,
		.culprit = (int8_t) saga->state.culprit,
	};

	for (int i = 0; i < plan->nsteps; i++)
	{
		const Branch *branch = &saga->branches[i];

		key.progress[i] = branch->progress;
		key.has_failed[i] = branch->attempts > 0;
		key.waiting[i] = branch->waiting;
		key.command[i] = branch->command;
		key.began_at[i] = branch->began_at;
		key.retry_at[i] = branch->retry_at;
	}
	return key;
}

static void
unpack(const Key *key, Saga *saga)
{
	memset(saga, 0, sizeof(Saga));
	saga->state =
		(SagaState){key->status, SAGA_NEVER, key->culprit, saga->branches, key->lacks_locks};
	for (int i = 0; i < plan->nsteps; i++)
		saga->branches[i] = (Branch){
			.progress = key->progress[i],
			.attempts = key->has_failed[i],
			.waiting = key->waiting[i],
			.command = key->command[i],
			.began_at = key->began_at[i],
			.retry_at = key->retry_at[i],
		};
}

static void
print_event(const SagaEvent *event)
{
	static const char *const kinds[] = {
		[EVENT_SUCCEEDED] = "succeeded", [EVENT_SKIPPED] = "skipped",
		[EVENT_REFUSED] = "refused",	 [EVENT_FAULTED] = "faulted",
		[EVENT_BEGUN] = "begun",		 [EVENT_TIMED_OUT] = "timed out",
		[EVENT_CONFIRMED] = "confirmed", [EVENT_DENIED] = "denied",
		[EVENT_ADMITTED] = "admitted",	 [EVENT_EXPIRED] = "expired",
		[EVENT_CANCELED] = "canceled",	 [EVENT_RETRIED] = "retried",
	};

	if (event < events + nevents - lengthof(saga_events))
		printf("%s %d ", event->phase == PHASE_ACTION ? "action" : "compensation", event->step + 1);
	printf("%s%s%s\n", kinds[event->kind],
		   event->command == OTHER_COMMAND ? ", for another command" : "",
		   event->now > NOW ? ", with no retries left" : "");
}

static void
print_path(const Node *node)
{
	if (node->parent)
		print_path(node->parent);
	printf("  ");
	for (int i = 0; i < plan->nsteps; i++)
		putchar(node->key.progress[i]);
	printf("  ");
	if (node->event)
		print_event(node->event);
	else
		printf("started%s\n", node->key.lacks_locks ? " without its locks" : "");
}

static void
report(const char *wrong, const Node *node)
{
	static const char *const works[] = {
		[WORK_NONE] = "none",	  [WORK_LOCAL] = "local", [WORK_REMOTE] = "remote",
		[WORK_SIGNAL] = "signal", [WORK_TIMER] = "timer",
	};

	printf("violation: %s\n", wrong);
	for (int i = 0; i < plan->nsteps; i++)
		printf("step %d: stage %d, action %s, compensation %s%s\n", i + 1, plan->steps[i].stage + 1,
			   works[plan->steps[i].work[PHASE_ACTION]],
			   works[plan->steps[i].work[PHASE_COMPENSATION]], i == plan->pivot ? ", pivot" : "");
	print_path(node);
	exit(1);
}

static uint32_t
hash(const Key *key)
{
	uint64_t words[sizeof(Key) / sizeof(uint64_t)];
	uint64_t sum = 0;

	memcpy(words, key, sizeof(Key));
	for (size_t i = 0; i < key_size / sizeof(uint64_t); i++)
		sum = (sum ^ sum >> 29 ^ words[i]) * UINT64_C(0x9E3779B97F4A7C15);
	return sum >> 32;
}

/* Queue a state unless it is known.  The promise is about states, so it is checked once for each.
 */
static void
visit(Node *node, const Saga *saga)
{
	const char *wrong;

	for (node->slot = hash(&node->key) % SLOTS; slots[node->slot];
		 node->slot = (node->slot + 1) % SLOTS)
		if (memcmp(&slots[node->slot]->key, &node->key, key_size) == 0)
			return;

	wrong = nnodes == MAX_STATES ? "there are too many states"
								 : oracle_check_promise(plan, &node->key.record, &saga->state);
	if (wrong)
		report(wrong, node);
	nodes[nnodes] = *node;
	slots[node->slot] = &nodes[nnodes++];
}

static const char *
check_effects(SagaEffects effects, const SagaState *before, const SagaState *after)
{
	if (before->culprit != SAGA_NO_STEP && after->culprit != before->culprit)
		return "the step to blame changes";
	if (after->culprit >= plan->nsteps)
		return "the step to blame does not exist";
	if (effects.turned_back != (before->culprit != after->culprit))
		return "turning back is announced wrongly";
	if (effects.halted != (saga_has_halted(after->status) && after->status != before->status))
		return "a halt is announced wrongly";
	return NULL;
}

/* saga.start() passes the steps that have no action, before anything else can happen. */
static bool
is_starting(const Outlook *outlook)
{
	for (int i = 0; i < plan->nsteps; i++)
		if (outlook->open[i][PHASE_ACTION] && plan->steps[i].work[PHASE_ACTION] == WORK_NONE)
			return true;
	return false;
}

static bool
is_offered(const SagaEvent *event, const Record *record, bool starting)
{
	if (starting)
		return event->kind == EVENT_SUCCEEDED || event->kind == EVENT_SKIPPED;

	/* Any number is as good as another for a new command, so only one is tried. */
	return !(event->kind == EVENT_BEGUN && event->command == OTHER_COMMAND &&
			 record->tasks[event->step][event->phase].effect != EFFECT_POSSIBLE);
}

/* Follow an event that was taken, or should have been. */
static void
follow(const Node *node, const SagaEvent *event, bool expected, SagaEffects effects,
	   const Saga *before, const Saga *after)
{
	Record record = node->key.record;
	const char *wrong;
	Node next;

	if (effects.taken)
		oracle_note(plan, &record, event);
	next = (Node){.key = pack(after, &record), .parent = node, .event = event};
	visit(&next, after);

	if (!expected)
		report("a stale event has an effect", &next);
	if (!effects.taken)
		report("an event is ignored that counts", &next);
	if ((wrong = check_effects(effects, &before->state, &after->state)))
		report(wrong, &next);
}

static void
expand(const Node *node, Totals *totals)
{
	const Record *record = &node->key.record;
	Outlook outlook = oracle_outlook(plan, record);
	bool starting = is_starting(&outlook);
	const SagaEvent *news[lengthof(events)];
	int nnews = 0;
	long stale = 0;
	Saga before, saga;
	const char *wrong;

	unpack(&node->key, &saga);
	memcpy(&before, &saga, sizeof(Saga));
	wrong = oracle_check_course(plan, &outlook, record, &saga.state);
	if (!wrong && !starting)
		wrong = liveness_check(plan, &saga);
	if (wrong)
		report(wrong, node);

	/* Most events are stale.  They go one after another, and must leave every byte as it was. */
	for (const SagaEvent *event = events, *end = events + nevents; event < end; event++)
	{
		SagaEffects effects;

		if (!is_offered(event, record, starting))
			continue;
		if (oracle_expects(plan, record, &outlook, event))
		{
			news[nnews++] = event;
			continue;
		}
		effects = saga_transition(plan, &saga.state, event);
		if (effects.taken || effects.halted || effects.turned_back)
			follow(node, event, false, effects, &before, &saga);
		stale++;
	}
	if (memcmp((char *) &saga, (char *) &before, sizeof(Saga)) != 0)
		report("an event that is not taken changes the state", node);

	for (int i = 0; i < nnews; i++)
	{
		follow(node, news[i], true, saga_transition(plan, &saga.state, news[i]), &before, &saga);
		saga = before;
	}
	totals->stale += stale;
	totals->transitions += nnews;
}

void
search(const SagaPlan *searched, bool exact, Totals *totals)
{
	plan = searched;
	key_size = exact ? sizeof(Key) : offsetof(Key, culprit);
	list_events();
	while (nnodes > 0)
		slots[nodes[--nnodes].slot] = NULL;

	for (int lacks_locks = 0; lacks_locks <= 1; lacks_locks++)
	{
		Record record = oracle_start(plan, !lacks_locks);
		Saga saga;

		saga.state = saga_initial_state(plan, saga.branches, SAGA_NEVER, lacks_locks);
		visit(&(Node){.key = pack(&saga, &record)}, &saga);
	}
	for (int i = 0; i < nnodes; i++)
		expand(&nodes[i], totals);

	totals->definitions++;
	totals->states += nnodes;
}
