/*
 * slow_commit.c
 *		Loaded into a session, this stalls each commit after it has become
 *		visible, and before it clears caches and releases locks.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/resowner.h"

PG_MODULE_MAGIC;

static void
stall(ResourceReleasePhase phase, bool is_commit, bool is_top_level, void *arg)
{
	if (phase == RESOURCE_RELEASE_BEFORE_LOCKS && is_commit &&
		CurrentResourceOwner == TopTransactionResourceOwner)
		pg_usleep(500 * 1000L);
}

void
_PG_init(void)
{
	RegisterResourceReleaseCallback(stall, NULL);
}
