/*
 * census.c
 *		Whether this database gets the workers that it needs.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "common/backoff.h"
#include "common/settings.h"
#include "worker/board.h"
#include "worker/census.h"
#include "worker/wake.h"

/* Longer than a launcher takes to restart, or a post to get its turn among a few. */
#define PATIENCE SECONDS(3)

static bool
has_launcher(void *arg)
{
	bool has;

	LWLockAcquire(board->lock, LW_SHARED);
	has = board->launcher != NULL;
	LWLockRelease(board->lock);
	return has;
}

Census
census_take(void)
{
	Census census = {.preloaded = board != NULL};
	TimestampTz overdue;

	if (!census.preloaded || !settings_enabled || RecoveryInProgress())
		return census;

	census.starved = !wake_await(WAKE_DELIVERY, has_launcher, NULL, PATIENCE);
	overdue = GetCurrentTimestamp() - PATIENCE;

	LWLockAcquire(board->lock, LW_SHARED);
	board_each_seat (seat)
		census.workers += seat->post != NULL;
	board_each_post (post)
		census.starved |= post->database == MyDatabaseId && post->holder == 0 &&
						  Max(post->due, post->not_before) < overdue && !board_is_served(post);
	LWLockRelease(board->lock);
	return census;
}
