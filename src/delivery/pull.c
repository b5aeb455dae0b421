/*
 * pull.c
 *		Subscriptions whose consumers come for their messages.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "common/json.h"
#include "delivery/claim.h"
#include "delivery/handout.h"
#include "log/gate.h"
#include "log/read.h"
#include "worker/halt.h"
#include "worker/wake.h"

PG_FUNCTION_INFO_V1(outbox_poll);
PG_FUNCTION_INFO_V1(outbox_ack);
PG_FUNCTION_INFO_V1(outbox_nack);

static void
check_access(const Subscription *subscription)
{
	char *consumer = json_member_text(&subscription->options->root, "consumer");

	if (subscription->mode != SUBSCRIPTION_PULL)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("subscription \"%s\" is not one to pull from", subscription->name),
				errhint("Only a subscription to outbox.pull() is polled and acknowledged."));
	if (consumer && !has_privs_of_role(GetUserId(), get_role_oid(consumer, true)))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for subscription \"%s\"", subscription->name),
				errdetail("Only roles with the privileges of \"%s\" may consume it.", consumer));
}

/* Lock the named subscription, and return it as it is then. */
static Subscription *
open_subscription(Datum name)
{
	Subscription *before = subscription_named(name);
	Subscription *after;

	check_access(before);
	subscription_lock(before->id, SUBSCRIPTION_WHOLE, false, true);
	after = subscription_named(name);
	if (after->id != before->id)
		return open_subscription(name);
	check_access(after);
	return after;
}

typedef struct Poll
{
	FunctionCallInfo fcinfo;
	Datum name;
	int max;
} Poll;

static bool
try_poll(void *arg)
{
	Poll *poll = arg;
	Subscription *subscription = open_subscription(poll->name);
	bool has_lanes = false;
	Claim claim = {0};
	ListCell *cell;

	while (!subscription->state.paused && halt_state() == HALT_NONE && claim.owed == NIL &&
		   claim.again == 0)
	{
		/* The gate covers only what was committed before it is passed. */
		int64 head = scan_head();

		CHECK_FOR_INTERRUPTS();
		claim = claim_next(subscription, poll->max, Min(head, gate_limit()), 1);
		has_lanes |= claim.again == 0;
		ledger_save(claim.ledger);
	}

	claim.owed = handout_record(subscription->id, claim.owed);
	foreach (cell, claim.owed)
		read_emit(poll->fcinfo, &((Owed *) lfirst(cell))->message);

	/* A long poll that has changed nothing must not keep an operator's command waiting. */
	if (claim.owed == NIL && !has_lanes && !(claim.ledger && claim.ledger->has_saved))
		subscription_unlock(subscription->id);
	return claim.owed != NIL;
}

Datum
outbox_poll(PG_FUNCTION_ARGS)
{
	Poll poll = {fcinfo, arguments_require(fcinfo, 0, "name"), read_max_argument(fcinfo, 1)};
	int64 wait = backoff_duration(arguments_interval(fcinfo, 2, "wait"));

	PreventCommandIfReadOnly("outbox.poll()");
	poll.max = Min(poll.max, CLAIM_MAX_MESSAGES);
	InitMaterializedSRF(fcinfo, 0);
	wake_await(WAKE_DELIVERY, try_poll, &poll, wait);

	/* Those whom our lanes keep waiting. */
	wake_announce_after_transaction(WAKE_DELIVERY);
	return (Datum) 0;
}

static Claim
claim_polled(FunctionCallInfo fcinfo, const pg_uuid_t *ids, int count)
{
	Subscription *subscription = open_subscription(arguments_require(fcinfo, 0, "name"));

	return claim_by_ticket(subscription, handout_tickets(subscription->id, ids, count), count);
}

Datum
outbox_ack(PG_FUNCTION_ARGS)
{
	int count;
	pg_uuid_t *ids = arguments_uuids(fcinfo, 1, "ids", &count);
	Claim claim;
	ListCell *cell;

	PreventCommandIfReadOnly("outbox.ack()");
	claim = claim_polled(fcinfo, ids, count);
	foreach (cell, claim.owed)
		claim_settle(&claim, lfirst(cell));
	ledger_save(claim.ledger);
	PG_RETURN_INT32(list_length(claim.owed));
}

Datum
outbox_nack(PG_FUNCTION_ARGS)
{
	pg_uuid_t *id = arguments_uuid(fcinfo, 1, "id");
	Failure failure = {
		.error =
			PG_ARGISNULL(2) ? "refused by the consumer" : text_to_cstring(PG_GETARG_TEXT_PP(2)),
		.began = GetCurrentTimestamp(),
	};
	Claim claim;

	PreventCommandIfReadOnly("outbox.nack()");
	claim = claim_polled(fcinfo, id, 1);
	if (claim.owed == NIL)
		PG_RETURN_BOOL(false);
	claim_fail(&claim, linitial(claim.owed), &failure);
	ledger_save(claim.ledger);
	PG_RETURN_BOOL(true);
}
