/*
 * metrics.c
 *		A subscription's tally, in the shape that Prometheus wants.
 */
#include "postgres.h"

#include "funcapi.h"
#include "utils/builtins.h"

#include "delivery/tally.h"

PG_FUNCTION_INFO_V1(outbox_tally);

static void
emit(FunctionCallInfo fcinfo, const char *metric, const char *label, double value)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Datum values[] = {CStringGetTextDatum(metric), CStringGetTextDatum(label),
					  Float8GetDatum(value)};

	tuplestore_putvalues(result->setResult, result->setDesc, values,
						 (bool[lengthof(values)]){false});
}

Datum
outbox_tally(PG_FUNCTION_ARGS)
{
	Tally tally;
	double delivered = 0;

	InitMaterializedSRF(fcinfo, 0);
	if (!tally_read(PG_GETARG_INT32(0), &tally))
		return (Datum) 0;

	for (int i = 0; i < TALLY_BUCKETS; i++)
	{
		delivered += (double) tally.delivered[i];
		emit(fcinfo, "outbox_delivery_latency_seconds_bucket",
			 i < TALLY_BUCKETS - 1
				 ? psprintf(",le=\"%g\"", (double) tally_bounds[i] / USECS_PER_SEC)
				 : ",le=\"+Inf\"",
			 delivered);
	}
	emit(fcinfo, "outbox_delivery_latency_seconds_sum", "", tally.seconds);
	emit(fcinfo, "outbox_delivery_latency_seconds_count", "", delivered);
	emit(fcinfo, "outbox_deliveries_total", ",outcome=\"delivered\"", delivered);
	emit(fcinfo, "outbox_deliveries_total", ",outcome=\"failed\"", (double) tally.failed);
	emit(fcinfo, "outbox_deliveries_total", ",outcome=\"unavailable\"", (double) tally.unavailable);
	return (Datum) 0;
}
