/*
 * relay.c
 *		The relay: one event loop per database that reads, sends and settles.
 *
 * Each turn of the loop does whatever needs the database in one short
 * transaction, starts the flights that may leave, and waits.  It runs no user
 * code, and never waits with a transaction open.
 */
#include "postgres.h"

#include "commands/dbcommands.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/rows.h"
#include "common/settings.h"
#include "delivery/address.h"
#include "delivery/fleet.h"
#include "delivery/relay.h"
#include "delivery/watch.h"
#include "destination/declarer.h"
#include "destination/sockets.h"
#include "log/delayed.h"
#include "log/frontier.h"
#include "worker/executor.h"
#include "worker/halt.h"
#include "worker/worker.h"

#define LEAVE_AFTER_IDLE SECONDS(60)

/* The safety net, should a wake-up ever be lost. */
#define POLL_INTERVAL SECONDS(10)

/*
 * Past this many messages in a period, writers are spared the system call that
 * wakes us: we nap instead, and take what has come meanwhile in one go.
 */
#define RUSH_MESSAGES 20
#define RUSH_PERIOD MILLISECONDS(10)
#define NAP MILLISECONDS(1)

PGDLLEXPORT void outbox_relay_main(Datum arg);

bool (*relay_maintain_hook)(void);

typedef struct Relay
{
	int64 durable;
	Halt halt;
	bool reconfigure;
	TimestampTz rewind;

	/* When each of these next needs a transaction. */
	TimestampTz frontier_at;
	TimestampTz poll_at;
	TimestampTz delayed_at;
	TimestampTz maintain_at;
	int maintained_for; /* the retention that was set then */

	TimestampTz active_at;
	TimestampTz period_start;
	int64 period_position;
	bool in_rush; /* in the period before */
	TimestampTz nap_until;
} Relay;

/* Sets up the conversion in advance, so that it can be used outside a transaction. */
static void
speak_utf8(void)
{
	worker_begin();
	if (PrepareClientEncoding(PG_UTF8) == 0)
		SetConfigOption("client_encoding", "UTF8", PGC_SUSET, PGC_S_OVERRIDE);
	worker_commit();
}

static void
note_rush(Relay *relay, TimestampTz now)
{
	int64 count = relay->durable - relay->period_position;
	int64 elapsed = now - relay->period_start;

	if (elapsed >= RUSH_PERIOD)
	{
		/* Or the first messages of every period would each pay for a wake-up. */
		relay->in_rush = count * RUSH_PERIOD >= RUSH_MESSAGES * elapsed;
		relay->period_start = now;
		relay->period_position = relay->durable;
	}
	if (relay->in_rush || count >= RUSH_MESSAGES)
		relay->nap_until = now + NAP;
}

static void
advance(Relay *relay, TimestampTz now)
{
	int64 before = relay->durable;

	relay->durable = frontier_advance(now, &relay->frontier_at);
	relay->poll_at = now + POLL_INTERVAL;
	if (relay->durable > before)
	{
		relay->active_at = now;
		note_rush(relay, now);
	}
}

/* The couriers go, since a restore may be changing what they know. */
static void
hold_still(Relay *relay, TimestampTz now)
{
	if (relay->halt != HALT_COPY)
	{
		ereport(LOG,
				errmsg("outbox_saga holds database \"%s\", which is a restored or cloned copy",
					   get_database_name(MyDatabaseId)),
				errdetail("It sends no message and runs no saga."),
				errhint("If this copy is to take over, run SELECT outbox.resume_all()."));
		fleet_disband();
	}
	relay->halt = HALT_COPY;
	relay->frontier_at = relay->delayed_at = DT_NOEND;
	relay->poll_at = now + POLL_INTERVAL;
	relay->rewind = DT_NOBEGIN;
}

/* halt_state() is cached, and a commit is visible before it clears caches. */
static bool
is_paused_now(void)
{
	static CatalogName table = CATALOG_NAME("outbox", "halt");
	static CatalogName index = CATALOG_NAME("outbox", "halt_pkey");
	RowScan *scan = rows_scan(rows_open(&table, AccessShareLock), &index, NULL, 0, NULL);
	bool found = rows_next(scan);

	rows_end_and_close(scan);
	return found;
}

static void
work_in_database(Relay *relay, TimestampTz now)
{
	bool told;
	Halt halt;

	worker_begin();
	address_record_answers();
	if (halt_state() == HALT_COPY)
	{
		hold_still(relay, now);
		worker_commit();
		return;
	}
	if (relay->frontier_at <= now)
		advance(relay, now);

	/* Only now: a pause that was committed before those messages must apply to them. */
	told = worker_take_reconfigure() || relay->reconfigure;
	halt = is_paused_now() ? HALT_PAUSED : HALT_NONE;
	if (told || halt != relay->halt)
	{
		relay->reconfigure = false;
		relay->halt = halt;
		fleet_reconfigure(relay->halt != HALT_NONE, now);
		watch_reconfigure(relay->durable, relay->halt != HALT_NONE);
		if (relay->halt == HALT_NONE)
			executor_survey();
	}

	declarer_review();
	relay->delayed_at = delayed_release(now, relay->rewind);
	relay->rewind = DT_NOEND;
	fleet_keep_books(relay->durable, now);
	watch_log(relay->durable);
	worker_commit();
}

static int
shortest_retention(void)
{
	return Min(settings_log_retention, Min(settings_inbox_retention, settings_saga_retention));
}

/* A segment is filled for a quarter of the retention, so look twice as often as that. */
static void
maintain(Relay *relay, TimestampTz now)
{
	int64 period = Max(SECONDS(1), Min(SECONDS(shortest_retention()) / 8, SECONDS(600)));
	bool did_something;

	worker_begin();
	did_something = halt_state() != HALT_COPY && relay_maintain_hook();
	worker_commit();
	relay->maintain_at = now + (did_something ? MILLISECONDS(10) : period);
	relay->maintained_for = shortest_retention();
}

static void
take_news(Relay *relay, TimestampTz now)
{
	WorkerNews news = worker_take_news();

	relay->reconfigure |= news.reconfigure;
	relay->rewind = Min(relay->rewind, news.rewind);
	if (news.woken || now >= relay->poll_at)
		relay->frontier_at = Min(relay->frontier_at, Max(now, relay->nap_until));
	if (news.leave || !settings_enabled)
		fleet_wind_down(!settings_enabled, now);
	if (relay->maintained_for != shortest_retention())
		relay->maintain_at = now;
}

static void
turn(Relay *relay)
{
	MemoryContext scratch = CurrentMemoryContext;
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz next;
	TimestampTz log_due;
	FleetOutlook outlook;

	take_news(relay, now);
	if (Min(relay->frontier_at, relay->delayed_at) <= now ||
		fleet_outlook(relay->durable, now).books_due <= now)
		work_in_database(relay, now);
	MemoryContextSwitchTo(scratch);

	next = fleet_dispatch(GetCurrentTimestamp());
	if (relay->maintain_at <= now)
		maintain(relay, now);

	now = GetCurrentTimestamp();
	outlook = fleet_outlook(relay->durable, now);
	log_due = Min(relay->delayed_at, relay->frontier_at);
	outlook.work_due = Min(outlook.work_due, log_due);
	next = Min(Min(next, outlook.books_due), Min(log_due, relay->poll_at));

	if (outlook.wound_down || (outlook.empty && now - relay->active_at >= LEAVE_AFTER_IDLE &&
							   outlook.work_due > now + LEAVE_AFTER_IDLE))
		worker_leave(outlook.work_due);

	if (now >= relay->nap_until && !worker_rest(outlook.work_due, outlook.work_due > now))
		next = now;
	else if (now < relay->nap_until)
		next = Min(next, relay->nap_until);
	sockets_wait(TimestampDifferenceMilliseconds(now, Max(Min(next, relay->maintain_at), now)));
}

void
outbox_relay_main(Datum arg)
{
	Relay relay = {.reconfigure = true, .rewind = DT_NOBEGIN, .maintained_for = -1};
	MemoryContext scratch;

	worker_start(arg);
	speak_utf8();
	relay.active_at = GetCurrentTimestamp();
	scratch = AllocSetContextCreate(TopMemoryContext, "outbox_saga relay", ALLOCSET_DEFAULT_SIZES);

	for (;;)
	{
		MemoryContextSwitchTo(scratch);
		turn(&relay);
		MemoryContextReset(scratch);
	}
}
