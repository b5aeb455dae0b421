/*
 * main.c
 *		Every definition that saga.define() accepts, up to a number of steps.
 *
 * Usage: check [-w] [-x] STEPS
 *
 *	-w	Work may be a wait for a signal or a timer, besides a routine or a command.
 *	-x	Be exact: tell states apart by their times, failed attempts and culprit too.
 *		Otherwise the first to be reached stands for those that differ only so.
 *
 * Short definitions come first, so a violation is shown in the simplest saga that has it.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "model.h"

static SagaWork last_work = WORK_REMOTE;
static bool exact;
static Totals totals;

/* The rules of saga.step(), saga.parallel() and saga.define(), for the newest step. */
static bool
is_valid(const SagaPlan *plan, int step)
{
	const PlanStep *self = &plan->steps[step];
	bool acts = self->work[PHASE_ACTION] != WORK_NONE;
	bool compensates = self->work[PHASE_COMPENSATION] != WORK_NONE;
	bool follows_action = step > 0 && self[-1].work[PHASE_ACTION] != WORK_NONE;
	bool joins_group = step > 0 && self[-1].stage == self->stage;

	if (!acts && (!compensates || follows_action))
		return false;
	if (compensates && plan->pivot != SAGA_NO_STEP && step >= plan->pivot)
		return false;
	return !joins_group || (follows_action && plan->pivot != step && plan->pivot != step - 1);
}

/* Search every plan that begins with the steps before this one. */
static void
complete(SagaPlan *plan, int step)
{
	int next_stage;

	if (step == plan->nsteps)
	{
		search(plan, exact, &totals);
		return;
	}

	next_stage = step > 0 ? plan->steps[step - 1].stage + 1 : 0;
	for (int stage = next_stage; stage >= 0 && stage >= next_stage - 1; stage--)
		for (SagaWork action = WORK_NONE; action <= last_work; action++)
			for (SagaWork compensation = WORK_NONE; compensation <= last_work; compensation++)
			{
				plan->steps[step] = (PlanStep){
					.stage = stage,
					.work = {action, compensation},
					.timeout = TIMEOUT,
					.give_up_after = GIVE_UP_AFTER,
					.sleep = {action == WORK_TIMER ? SLEEP : 0,
							  compensation == WORK_TIMER ? SLEEP : 0},
				};
				if (is_valid(plan, step))
					complete(plan, step + 1);
			}
}

static int
usage(void)
{
	printf("usage: check [-w] [-x] STEPS, with 1 to %d steps\n", MAX_STEPS);
	return 2;
}

int
main(int argc, char **argv)
{
	PlanStep steps[MAX_STEPS];
	SagaPlan plan = {.steps = steps};
	long most;
	int option;

	while ((option = getopt(argc, argv, "wx")) != -1)
	{
		if (option == 'w')
			last_work = WORK_TIMER;
		else if (option == 'x')
			exact = true;
		else
			return usage();
	}
	most = optind == argc - 1 ? strtol(argv[optind], NULL, 10) : 0;
	if (most < 1 || most > MAX_STEPS)
		return usage();

	for (plan.nsteps = 1; plan.nsteps <= most; plan.nsteps++)
		for (plan.pivot = SAGA_NO_STEP; plan.pivot < plan.nsteps; plan.pivot++)
			complete(&plan, 0);

	printf("%ld definitions, %ld states, %ld transitions, %ld stale events\n", totals.definitions,
		   totals.states, totals.transitions, totals.stale);
	return 0;
}
