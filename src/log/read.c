/*
 * read.c
 *		Handing messages to SQL.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "common/arguments.h"
#include "log/buffer.h"
#include "log/delayed.h"
#include "log/gate.h"
#include "log/read.h"
#include "log/scan.h"
#include "log/summary.h"
#include "log/topics.h"

PG_FUNCTION_INFO_V1(outbox_read);
PG_FUNCTION_INFO_V1(outbox_pending);

void
read_emit(FunctionCallInfo fcinfo, const Message *message)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "outbox_saga message", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	Datum values[MESSAGE_COLUMNS];
	bool nulls[MESSAGE_COLUMNS];

	message_columns(message, TupleDescAttr(result->setDesc, MESSAGE_PAYLOAD)->atttypid == JSONBOID,
					values, nulls);
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

int
read_max_argument(FunctionCallInfo fcinfo, int n)
{
	int64 max = DatumGetInt64(arguments_require(fcinfo, n, "max"));

	if (max < 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("max must be at least 1, not " INT64_FORMAT, max),
				errhint("Give the number of messages that you can take at once."));
	return (int) Min(max, PG_INT32_MAX);
}

Datum
outbox_read(PG_FUNCTION_ARGS)
{
	int64 after = DatumGetInt64(arguments_require(fcinfo, 0, "after"));
	int max = read_max_argument(fcinfo, 1);
	Topics *topics =
		topics_compile(slice_of_text(DatumGetTextPP(arguments_require(fcinfo, 2, "topics"))));
	LogScan *scan;
	Message message;

	if (after < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("position " INT64_FORMAT " is negative", after),
				errhint("Pass the last \"seq\" that you have read, or 0 for the oldest message."));

	InitMaterializedSRF(fcinfo, 0);
	scan = scan_begin(after, GetActiveSnapshot());
	if (after != 0 && after < scan->ring.floor)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("messages after position " INT64_FORMAT " are no longer retained", after),
				errdetail("The log starts after position " INT64_FORMAT ".", scan->ring.floor),
				errhint("Pass 0 to go on from the oldest message. A subscription keeps messages "
						"until they are settled."));

	scan->terms = summary_terms_of_topics(topics);
	scan->limit = gate_limit();
	while (max > 0 && scan_next(scan, &message))
	{
		if (message.origin != MESSAGE_ADDRESSED && topics_match(topics, message.topic))
		{
			read_emit(fcinfo, &message);
			max--;
		}
	}
	scan_end(scan);
	return (Datum) 0;
}

static void
emit_lines(Slice lines, void *fcinfo)
{
	while (lines.len > 0)
	{
		Message message;

		message_parse(&lines, &message);
		read_emit(fcinfo, &message);
	}
}

Datum
outbox_pending(PG_FUNCTION_ARGS)
{
	InitMaterializedSRF(fcinfo, 0);
	buffer_read(emit_lines, fcinfo);
	delayed_read_own(emit_lines, fcinfo);
	return (Datum) 0;
}
