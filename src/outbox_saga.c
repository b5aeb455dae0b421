/*
 * outbox_saga.c
 *		The library's entry point, which ties the modules together.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"

#include "admin/maintain.h"
#include "capture/order.h"
#include "common/catalog.h"
#include "common/settings.h"
#include "delivery/handler.h"
#include "delivery/tally.h"
#include "log/attributes.h"
#include "log/buffer.h"
#include "log/write.h"
#include "saga/participant.h"
#include "saga/runner.h"
#include "worker/board.h"
#include "worker/launcher.h"
#include "worker/utility.h"
#include "worker/wake.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	settings_init();
	catalog_init();
	wake_init();

	attributes_init();
	buffer_init();
	write_init();
	order_init();
	participant_init();

	/* Without a preload, messages are still written; they wait for the workers. */
	if (!process_shared_preload_libraries_in_progress || IsBinaryUpgrade)
		return;

	handler_init();
	tally_init();
	board_init();
	launcher_init();
	utility_init();
	runner_init();
	maintain_init();
}
