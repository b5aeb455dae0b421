/*
 * transition.h
 *		What a saga does next: a state machine that touches nothing but its arguments.
 *
 * It needs only the C library, so that a test can link it and walk every path.
 * Times and durations are microseconds.
 */
#ifndef OUTBOX_SAGA_TRANSITION_H
#define OUTBOX_SAGA_TRANSITION_H

#include <stdbool.h>
#include <stdint.h>

#define SAGA_NEVER INT64_MAX
#define SAGA_NO_STEP (-1)

typedef enum SagaPhase
{
	PHASE_ACTION,
	PHASE_COMPENSATION,
	SAGA_PHASES,
} SagaPhase;

typedef enum SagaWork
{
	WORK_NONE,
	WORK_LOCAL,	 /* commits with its record, so an attempt that failed has had no effect */
	WORK_REMOTE, /* a command: once sent, it may have its effect whether or not an answer comes */
	WORK_SIGNAL, /* waits to be told; no effect until then */
	WORK_TIMER,	 /* waits for a time, and cannot time out */
} SagaWork;

typedef struct PlanStep
{
	int stage; /* never decreasing; the steps of one stage run side by side */
	SagaWork work[SAGA_PHASES];
	int64_t timeout;			/* for each phase, from its first attempt */
	int64_t give_up_after;		/* likewise, but cuts no attempt short */
	int64_t sleep[SAGA_PHASES]; /* of WORK_TIMER */
} PlanStep;

/*
 * A definition, as far as it bears on the order of things.  Steps with no
 * action come first, each in a stage of its own; the caller lets them succeed
 * or skips them before any other event.
 */
typedef struct SagaPlan
{
	int nsteps;
	int pivot; /* SAGA_NO_STEP, or a step that has its stage to itself */
	PlanStep *steps;
} SagaPlan;

/* The letters are stored. */
typedef enum Progress
{
	STEP_AHEAD = '.',
	STEP_ACTING = 'a',
	STEP_DONE = 'D',
	STEP_SKIPPED = 'S',
	STEP_FAILED = 'F',	 /* it has had no effect */
	STEP_DOUBTFUL = '?', /* it may have had one */
	STEP_STUCK = '!',
	STEP_COMPENSATING = 'c',
	STEP_COMPENSATED = 'C',
	STEP_COMPENSATION_STUCK = '#',
} Progress;

typedef struct Branch
{
	Progress progress;

	/* While a phase is under way or stuck; otherwise zero. */
	int attempts;	  /* those that have ended */
	bool waiting;	  /* another has begun, and awaits its reply, signal or time */
	int64_t command;  /* the number of a command that is sent and unanswered */
	int64_t began_at; /* when the first attempt began */
	int64_t retry_at; /* or when a timer rings */
} Branch;

typedef enum SagaStatus
{
	SAGA_RUNNING,
	SAGA_COMPENSATING,
	SAGA_COMPLETED,
	SAGA_COMPENSATED,
	SAGA_STUCK,
	SAGA_QUEUED,
} SagaStatus;

typedef struct SagaState
{
	SagaStatus status;
	int64_t deadline; /* of the whole saga, or SAGA_NEVER */
	int culprit;	  /* the step at which the saga turned back, or SAGA_NO_STEP */
	Branch *branches; /* one for each step */
	bool lacks_locks; /* no action may start */
} SagaState;

typedef enum EventKind
{
	/* About one phase of one step. */
	EVENT_SUCCEEDED,
	EVENT_SKIPPED,
	EVENT_REFUSED,	 /* it has had, and will have, no effect */
	EVENT_FAULTED,	 /* an attempt broke: a local one, or one to send a command */
	EVENT_BEGUN,	 /* a command is sent, or the wait for a signal or a time starts */
	EVENT_TIMED_OUT, /* the step's time is up */
	EVENT_CONFIRMED, /* somebody states that a stuck phase has succeeded */
	EVENT_DENIED,	 /* or that a stuck pivot has had no effect */

	/* About the saga; the step and the phase are not looked at. */
	EVENT_ADMITTED, /* it has got its locks */
	EVENT_EXPIRED,	/* its time is up */
	EVENT_CANCELED,
	EVENT_RETRIED, /* every stuck phase gets its time anew */
} EventKind;

typedef struct SagaEvent
{
	EventKind kind;
	int step;
	SagaPhase phase;

	/*
	 * The command that is sent or answered, or 0.  One that is unanswered is
	 * sent again under its number; any other gets a number not used before.
	 */
	int64_t command;
	int64_t began_at;
	int64_t now;
	int64_t pause; /* before the next attempt, should there be one */
} SagaEvent;

typedef struct SagaEffects
{
	bool taken;		  /* false for a stale event, which has changed nothing */
	bool turned_back; /* this event is why the saga is compensated */
	bool halted;	  /* it has just ended or got stuck */
} SagaEffects;

typedef enum MoveKind
{
	MOVE_NONE,
	MOVE_ATTEMPT,  /* run the routine or, for other work, begin it */
	MOVE_WAIT,	   /* for a reply, a signal, a timer or locks */
	MOVE_WAKE,	   /* the timer has rung: EVENT_SUCCEEDED */
	MOVE_TIME_OUT, /* EVENT_TIMED_OUT */
	MOVE_EXPIRE,   /* EVENT_EXPIRED */
} MoveKind;

typedef struct SagaMove
{
	MoveKind kind;
	int step;
	SagaPhase phase;
	int attempt;	  /* counted from 1 */
	int64_t due;	  /* if that is still to come, ask again then */
	int64_t deadline; /* for an attempt that begins now */
} SagaMove;

/* The caller supplies room for the branches. */
extern SagaState saga_initial_state(const SagaPlan *plan, Branch *branches, int64_t deadline,
									bool lacks_locks);

/* Would the event be taken? */
extern bool saga_accepts(const SagaPlan *plan, const SagaState *state, const SagaEvent *event);
extern SagaEffects saga_transition(const SagaPlan *plan, SagaState *state, const SagaEvent *event);

/* The most urgent thing to do.  MOVE_NONE if and only if the saga has halted. */
extern SagaMove saga_next_move(const SagaPlan *plan, const SagaState *state, int64_t now);

/* From here on there is no way back, so a refusal is only a reason to try again. */
static inline bool
saga_must_succeed(const SagaPlan *plan, int step, SagaPhase phase)
{
	return phase == PHASE_COMPENSATION || (plan->pivot != SAGA_NO_STEP && step > plan->pivot);
}

static inline bool
saga_is_under_way(const Branch *branch)
{
	return branch->progress == STEP_ACTING || branch->progress == STEP_COMPENSATING;
}

static inline bool
saga_is_stuck(const Branch *branch)
{
	return branch->progress == STEP_STUCK || branch->progress == STEP_COMPENSATION_STUCK;
}

/* Of a branch that is under way or stuck. */
static inline SagaPhase
saga_phase_of(const Branch *branch)
{
	return branch->progress == STEP_COMPENSATING || branch->progress == STEP_COMPENSATION_STUCK
			   ? PHASE_COMPENSATION
			   : PHASE_ACTION;
}

static inline bool
saga_has_ended(SagaStatus status)
{
	return status == SAGA_COMPLETED || status == SAGA_COMPENSATED;
}

static inline bool
saga_has_halted(SagaStatus status)
{
	return saga_has_ended(status) || status == SAGA_STUCK;
}

#endif
