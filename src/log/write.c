/*
 * write.c
 *		Moving a transaction's messages into the log as it commits.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "log/buffer.h"
#include "log/position.h"
#include "log/ring.h"
#include "log/write.h"
#include "worker/wake.h"

/* As much as fits in a page beside the other columns, and so is not toasted. */
#define ROW_BYTES (BLCKSZ - 128)

typedef struct Writer
{
	Relation segment;
	int64 next;
	TimestampTz now;
} Writer;

static void
write_lines(Slice lines, void *arg)
{
	Writer *writer = arg;

	while (lines.len > 0)
	{
		Slice row = {lines.data, 0};
		int64 count = 0;

		CHECK_FOR_INTERRUPTS();
		while (lines.len > 0)
		{
			Slice rest = lines;

			message_skip(&rest);
			if (count > 0 && rest.data - row.data > ROW_BYTES)
				break;
			lines = rest;
			count++;
		}
		row.len = (int) (lines.data - row.data);
		ring_insert(writer->segment, writer->next, count, writer->now, row);
		writer->next += count;
	}
}

/* Deferred triggers have fired by now; the check for serialization failures comes later. */
static void
before_commit(XactEvent event, void *arg)
{
	Writer writer;
	int64 count;

	if (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE)
		return;

	/* A transaction that drops the extension drops its own messages with the rest. */
	count = buffer_seal();
	if (count == 0 || !OidIsValid(catalog_extension()))
		return;

	wake_for_log();
	writer.segment = ring_open_current();
	writer.next = position_draw(count);
	writer.now = GetCurrentTimestamp();
	buffer_read(write_lines, &writer);
	rows_close(writer.segment);
}

void
write_init(void)
{
	RegisterXactCallback(before_commit, NULL);
}
