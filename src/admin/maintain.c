/*
 * maintain.c
 *		Having the relay do every module's housekeeping.
 */
#include "postgres.h"

#include "admin/maintain.h"
#include "common/query.h"
#include "delivery/relay.h"

static bool
step(void)
{
	return DatumGetBool(query_value("SELECT outbox._maintain_step()", 0, NULL, NULL));
}

void
maintain_init(void)
{
	relay_maintain_hook = step;
}
