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
	WORK_REMOTE, /* may have had its effect, whether or not an answer comes */
} SagaWork;

typedef struct PlanStep
{
	int stage; /* never decreasing; the steps of one stage run side by side */
	SagaWork work[SAGA_PHASES];
	int64_t timeout;	   /* for each phase, from its first attempt */
	int64_t give_up_after; /* likewise, but cuts no attempt short */
} PlanStep;

/* A definition, as far as it bears on the order of things. */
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
	int64_t began_at; /* when the first of them began */
	int64_t retry_at;
} Branch;

typedef enum SagaStatus
{
	SAGA_RUNNING,
	SAGA_COMPENSATING,
	SAGA_COMPLETED,
	SAGA_COMPENSATED,
	SAGA_STUCK,
} SagaStatus;

typedef struct SagaState
{
	SagaStatus status;
	int64_t deadline; /* of the whole saga, or SAGA_NEVER */
	int culprit;	  /* the step at which the saga turned back, or SAGA_NO_STEP */
	Branch *branches; /* one for each step */
} SagaState;

typedef enum SagaOutcome
{
	OUTCOME_SUCCEEDED,
	OUTCOME_SKIPPED,
	OUTCOME_REFUSED,   /* it has had, and will have, no effect */
	OUTCOME_FAULTED,   /* unknown */
	OUTCOME_TIMED_OUT, /* the step's time is up */
	OUTCOME_EXPIRED,   /* the saga's time is up */
} SagaOutcome;

typedef struct SagaEvent
{
	SagaOutcome outcome;
	int step;
	SagaPhase phase;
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
	MOVE_ATTEMPT,
	MOVE_TIME_OUT,
	MOVE_EXPIRE,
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
extern SagaState saga_initial_state(const SagaPlan *plan, Branch *branches, int64_t deadline);
extern SagaEffects saga_transition(const SagaPlan *plan, SagaState *state, const SagaEvent *event);

/* The most urgent thing to do.  MOVE_NONE if and only if the saga has halted. */
extern SagaMove saga_next_move(const SagaPlan *plan, const SagaState *state, int64_t now);

static inline bool
saga_is_stuck(const Branch *branch)
{
	return branch->progress == STEP_STUCK || branch->progress == STEP_COMPENSATION_STUCK;
}

static inline bool
saga_has_halted(SagaStatus status)
{
	return status != SAGA_RUNNING && status != SAGA_COMPENSATING;
}

#endif
