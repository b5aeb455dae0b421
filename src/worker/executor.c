/*
 * executor.c
 *		The workers that run users' code, each connected as the role it runs as.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/backend_status.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "common/backoff.h"
#include "common/settings.h"
#include "compat.h"
#include "worker/executor.h"
#include "worker/worker.h"

#define MAX_SOURCES 4
#define LEAVE_AFTER_IDLE SECONDS(10)

/* A stand-in goes soon, so that the real role gets another try. */
#define STAND_IN_SHIFT MILLISECONDS(500)

PGDLLEXPORT void outbox_executor_main(Datum arg);

static const JobSource *sources[MAX_SOURCES];
static int nsources;

void
executor_add_source(const JobSource *source)
{
	Assert(nsources < MAX_SOURCES);
	sources[nsources++] = source;
}

void
executor_survey(void)
{
	for (int i = 0; i < nsources; i++)
		sources[i]->survey();
}

static void
sleep_until(TimestampTz now, TimestampTz then)
{
	pgstat_report_activity(STATE_IDLE, NULL);
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 TimestampDifferenceMilliseconds(now, then),
					 compat_wait_event("OutboxExecutorMain"));
	ResetLatch(MyLatch);
}

void
outbox_executor_main(Datum arg)
{
	MemoryContext job_context;
	TimestampTz leave_at;
	TimestampTz due = DT_NOBEGIN;

	worker_start(arg);
	job_context =
		AllocSetContextCreate(TopMemoryContext, "outbox_saga job", ALLOCSET_DEFAULT_SIZES);
	leave_at = GetCurrentTimestamp() + (worker_is_stand_in() ? STAND_IN_SHIFT : LEAVE_AFTER_IDLE);

	for (;;)
	{
		WorkerNews news = worker_take_news();
		TimestampTz now;

		if (!settings_enabled)
			worker_leave(DT_NOBEGIN);

		/* An idle executor that is asked to leave has nothing to look for. */
		if (news.leave && !news.woken && due > GetCurrentTimestamp())
			worker_leave(due);

		due = DT_NOEND;
		for (int i = 0; i < nsources; i++)
		{
			TimestampTz again;

			MemoryContextSwitchTo(job_context);
			again = sources[i]->run(news.rewind);
			due = Min(due, again);
			MemoryContextSwitchTo(TopMemoryContext);
			MemoryContextReset(job_context);
		}

		now = GetCurrentTimestamp();
		if (due <= now && !worker_is_stand_in())
			leave_at = now + LEAVE_AFTER_IDLE;
		if (news.leave || now >= leave_at)
			worker_leave(due);
		if (due > now && worker_rest(due, true))
			sleep_until(now, Min(due, leave_at));
	}
}
