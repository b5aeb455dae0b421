/*
 * model.h
 *		An exhaustive check of the saga state machine, src/saga/transition.c.
 *
 * For every small definition (main.c), every event is offered in every state
 * that can be reached (search.c).  A record of what has really happened goes
 * along, by which each transition is judged (oracle.c), and from each state the
 * saga is left to run until it halts (liveness.c).
 *
 * Three reductions make the states finite.  Attempts are counted as none or
 * some.  A command has one of two numbers: that of the one that is out, or any
 * other.  And the search has no clock, but offers timeouts at every moment;
 * when they fall due is checked with the liveness.
 */
#ifndef MODEL_H
#define MODEL_H

#include <stddef.h>

#include "saga/transition.h"

#define MAX_STEPS 4

/* Every event of the search happens at NOW, or else when the retries are used up. */
#define NOW 10
#define SLEEP 2
#define PAUSE 4
#define TIMEOUT 6
#define GIVE_UP_AFTER 20

#define THIS_COMMAND 1
#define OTHER_COMMAND 2

typedef enum Effect
{
	EFFECT_NONE,
	EFFECT_POSSIBLE, /* a command is sent and unanswered */
	EFFECT_CERTAIN,
	EFFECT_WAIVED, /* the step's condition did not hold */
} Effect;

/* An action or a compensation. */
typedef struct Task
{
	uint8_t effect;
	bool awaited; /* an attempt has begun, and ends with a reply, a signal or a timer */
	bool overdue; /* its time is up, yet it cannot be dropped */
	bool closed;
} Task;

/* What has really happened.  It is made from the events alone, never from the saga's state. */
typedef struct Record
{
	Task tasks[MAX_STEPS][SAGA_PHASES];
	bool has_locks;
	bool has_cause; /* to turn back */
} Record;

/* A state with room for its branches.  Copy it with saga_copy(). */
typedef struct Saga
{
	SagaState state;
	Branch branches[MAX_STEPS];
} Saga;

static inline void
saga_copy(Saga *to, const Saga *from)
{
	*to = *from;
	to->state.branches = to->branches;
}

typedef struct Totals
{
	long definitions;
	long states;
	long transitions; /* events that were taken */
	long stale;		  /* and those that were not */
} Totals;

/* Prints the shortest way to a violation and exits, if there is one. */
extern void search(const SagaPlan *plan, bool exact, Totals *totals);

/* What a record allows.  It is worked out once for all the events that are offered. */
typedef struct Outlook
{
	bool open[MAX_STEPS][SAGA_PHASES];
	SagaStatus status;
} Outlook;

extern Record oracle_start(const SagaPlan *plan, bool has_locks);
extern Outlook oracle_outlook(const SagaPlan *plan, const Record *record);
extern bool oracle_expects(const SagaPlan *plan, const Record *record, const Outlook *outlook,
						   const SagaEvent *event);
extern void oracle_note(const SagaPlan *plan, Record *record, const SagaEvent *event);

/* These return what is wrong, or NULL. */
extern const char *oracle_check_promise(const SagaPlan *plan, const Record *record,
										const SagaState *state);
extern const char *oracle_check_course(const SagaPlan *plan, const Outlook *outlook,
									   const Record *record, const SagaState *state);
extern const char *liveness_check(const SagaPlan *plan, const Saga *saga);

#endif
