/*
 * broker.c
 *		The destinations that are message brokers: Kafka and RabbitMQ.
 *
 * A subscription has one line (broker_line.c) to its driver, and thousands of
 * shipments on it.  Each is a run of one key, and goes in waves.  A wave is one
 * record, unless the record before it was accepted on this line and by the same
 * route.  Only then does Kafka know this producer's sequence number in that
 * partition, and refuse whatever comes after a gap.
 *
 * A broker may refuse many records for the fault of one, and spoil the line.
 * Then the suspects go alone, the largest first, until one has been refused again
 * and the largest of the rest has passed.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/backoff.h"
#include "common/error.h"
#include "common/settings.h"
#include "destination/broker_line.h"
#include "destination/broker_record.h"
#include "destination/broker_setup.h"

#define CONCURRENCY 4096

/* A line that is used again after so long has its secrets' files compared. */
#define SECRETS_LIFETIME SECONDS(1)

static const Brand kafka = {
	.name = "kafka",
	.client = "librdkafka",
	.packages = "Debian, Ubuntu: librdkafka-dev; Fedora: librdkafka-devel",
	.route = "topic",
	.route_place = "the topic",
	.prefix = "ce_",
	.run = 1000,
};

/* A full queue refuses one message and takes the next, so RabbitMQ does not keep order. */
static const Brand rabbitmq = {
	.name = "rabbitmq",
	.client = "rabbitmq-c",
	.packages = "Debian, Ubuntu: librabbitmq-dev and libssl-dev; Fedora: librabbitmq-devel",
	.route = "routing_key",
	.route_place = "the routing key",
	.prefix = "cloudEvents_",
	.run = 1,
};

/* A shipment under way. */
typedef struct Consignment
{
	Shipment *shipment;
	dlist_node node;
	int accepted;
	int outstanding; /* records on the line */
	TimestampTz deadline;

	char *error; /* of the first message that failed */
	int failed;

	int suspects_end; /* the messages before this one go alone */
	Size suspect_size;
} Consignment;

typedef struct Broker
{
	Destination base;
	const Brand *brand;
	JsonbContainer *options;
	int64 timeout;
	MemoryContext context;
	MemoryContext scratch;

	dlist_head moving;	/* consignments, by deadline */
	dlist_head waiting; /* for a line, or for the suspects to be through */
	bool is_sifting;	/* a suspect has the line to itself */
	bool has_culprit;	/* and an earlier one was refused alone */

	Line *line; /* the rest is valid while there is one */
	dlist_node node;
	MemoryContext setup_context;
	Setup *setup;
	TimestampTz secrets_read_at;
	bool has_refused; /* so its end is explained, and no outage */
} Broker;

static dlist_head connected = DLIST_STATIC_INIT(connected);

static void line_ready(pgsocket socket, int events, void *arg);

static void
forget(Consignment *consignment)
{
	dlist_delete(&consignment->node);
	if (consignment->error)
		pfree(consignment->error);
	pfree(consignment);
}

static void
finish(Consignment *consignment, AnswerOutcome outcome, const char *error)
{
	Answer answer = {.outcome = outcome, .error = error, .accepted = consignment->accepted};

	consignment->shipment->finish(consignment->shipment, &answer);
	forget(consignment);
}

/* Returns false if there is more to send. */
static bool
finish_if_decided(Consignment *consignment)
{
	if (consignment->accepted == consignment->shipment->count)
		finish(consignment, OUTCOME_DELIVERED, NULL);
	else if (consignment->error && consignment->failed == consignment->accepted)
		finish(consignment, OUTCOME_FAILED, consignment->error);
	else
		return false;
	return true;
}

static void
note_failure(Broker *broker, Consignment *consignment, int index, const char *error)
{
	if (consignment->error && consignment->failed <= index)
		return;
	if (consignment->error)
		pfree(consignment->error);
	consignment->error = MemoryContextStrdup(broker->context, error);
	consignment->failed = index;
}

static void
move_to(dlist_head *list, Consignment *consignment)
{
	dlist_delete(&consignment->node);
	dlist_push_tail(list, &consignment->node);
}

static void
hang_up(Broker *broker)
{
	if (broker->line == NULL)
		return;
	broker_line_hang_up(broker->line);
	broker->line = NULL;
	dlist_delete(&broker->node);
	while (!dlist_is_empty(&broker->moving))
	{
		Consignment *consignment = dlist_head_element(Consignment, node, &broker->moving);

		consignment->outstanding = 0;
		if (!finish_if_decided(consignment))
			move_to(&broker->waiting, consignment);
	}
}

static void
give_up(Broker *broker, const char *error)
{
	hang_up(broker);
	broker->is_sifting = false;
	while (!dlist_is_empty(&broker->waiting))
		finish(dlist_head_element(Consignment, node, &broker->waiting), OUTCOME_UNAVAILABLE, error);
}

/* Would a new line be the same?  Raises if a secret can no longer be read. */
static bool
is_current(Broker *broker, TimestampTz now)
{
	if (strcmp(broker->setup->denied_networks, settings_denied_networks) != 0)
		return false;
	if (now >= broker->secrets_read_at && now < broker->secrets_read_at + SECRETS_LIFETIME)
		return true;
	broker->secrets_read_at = now;
	return !secrets_have_changed(&broker->setup->secrets);
}

static void
open_line(Broker *broker, TimestampTz now)
{
	MemoryContext caller = MemoryContextSwitchTo(broker->setup_context);

	MemoryContextReset(broker->setup_context);
	broker->setup = broker_setup_create(broker->brand, broker->options, false);
	MemoryContextSwitchTo(caller);
	broker->line = broker_line_open(broker->setup->driver, broker->setup->settings,
									(int) (broker->timeout / MILLISECONDS(1)), line_ready, broker);
	broker->secrets_read_at = now;
	broker->has_refused = false;
	dlist_push_tail(&connected, &broker->node);
}

/* What is wrong with a secret or the driver is not the messages' fault. */
static void
require_line(Broker *broker, TimestampTz now)
{
	MemoryContext context = CurrentMemoryContext;

	PG_TRY();
	{
		if (broker->line && !is_current(broker, now))
			hang_up(broker);
		if (broker->line == NULL)
			open_line(broker, now);
	}
	PG_CATCH();
	{
		give_up(broker, error_catch(context)->message);
	}
	PG_END_TRY();
}

/* Raises if the next message has no form as a record. */
static void
post_wave(Broker *broker, Consignment *consignment, const char *proven_route)
{
	int end = consignment->error ? consignment->failed : consignment->shipment->count;

	for (int i = consignment->accepted; i < end; i++)
	{
		const Message *message = consignment->shipment->messages[i];
		StringInfoData route;
		bool is_proven;
		Record *record;

		initStringInfo(&route);
		template_render(&route, broker->setup->route, message);
		is_proven = proven_route && strcmp(route.data, proven_route) == 0 && !broker->is_sifting;
		if (consignment->outstanding > 0 && !is_proven)
			break;

		record =
			broker_record_create(message, route.data, broker->setup->format, broker->brand->prefix);
		record->consignment = consignment;
		record->index = i;
		record->follows = consignment->outstanding++ > 0;
		broker_line_post(broker->line, record);
		if (!is_proven)
			break;
		MemoryContextReset(broker->scratch);
	}
}

/* "proven_route" is that of the message before, if this line has had it accepted. */
static void
advance(Broker *broker, Consignment *consignment, const char *proven_route, TimestampTz now)
{
	MemoryContext caller;

	if (finish_if_decided(consignment))
		return;
	move_to(&broker->moving, consignment);
	consignment->deadline = now + broker->timeout;

	caller = MemoryContextSwitchTo(broker->scratch);
	PG_TRY();
	{
		post_wave(broker, consignment, proven_route);
	}
	PG_CATCH();
	{
		note_failure(broker, consignment, consignment->accepted + consignment->outstanding,
					 error_catch(broker->scratch)->message);
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	MemoryContextReset(broker->scratch);
	if (consignment->outstanding == 0)
		finish_if_decided(consignment);
}

static Consignment *
find_chief_suspect(Broker *broker)
{
	Consignment *chief = NULL;
	dlist_iter iter;

	dlist_foreach (iter, &broker->waiting)
	{
		Consignment *consignment = dlist_container(Consignment, node, iter.cur);

		if (consignment->suspects_end > consignment->accepted &&
			(chief == NULL || consignment->suspect_size > chief->suspect_size))
			chief = consignment;
	}
	return chief;
}

static void
acquit_all(Broker *broker, Consignment *chief)
{
	dlist_iter iter;

	chief->suspects_end = 0;
	dlist_foreach (iter, &broker->waiting)
		dlist_container(Consignment, node, iter.cur)->suspects_end = 0;
}

/* Send what waits, as far as it may go now. */
static void
proceed(Broker *broker, TimestampTz now)
{
	if (!dlist_is_empty(&broker->waiting))
		require_line(broker, now);
	while (!dlist_is_empty(&broker->waiting) &&
		   !(broker->is_sifting && !dlist_is_empty(&broker->moving)))
	{
		Consignment *suspect = broker->is_sifting ? find_chief_suspect(broker) : NULL;

		broker->is_sifting = suspect != NULL;
		advance(broker, suspect ? suspect : dlist_head_element(Consignment, node, &broker->waiting),
				NULL, now);
	}
}

static void
take_verdict(Broker *broker, const Record *record, TimestampTz now)
{
	Consignment *consignment = record->consignment;
	bool is_culprit = record->verdict == VERDICT_SUSPECT && broker->is_sifting;
	bool ends_line = record->verdict == VERDICT_SUSPECT || record->verdict == VERDICT_FATAL;

	consignment->outstanding--;
	if (record->verdict == VERDICT_ACCEPTED && record->index == consignment->accepted)
		consignment->accepted++;
	else if (record->verdict == VERDICT_REFUSED || record->verdict == VERDICT_FATAL || is_culprit)
		note_failure(
			broker, consignment, record->index,
			broker_setup_quote(broker->setup, record->error ? record->error : "out of memory"));
	else if (record->verdict == VERDICT_SUSPECT)
	{
		consignment->suspects_end = Max(consignment->suspects_end, record->index + 1);
		consignment->suspect_size = Max(consignment->suspect_size, record->size);
	}
	broker->has_culprit = broker->is_sifting && (broker->has_culprit || is_culprit);
	if (broker->has_culprit && record->verdict == VERDICT_ACCEPTED &&
		record->size >= consignment->suspect_size)
		acquit_all(broker, consignment);

	/* The end of the line deals with what it leaves. */
	broker->has_refused |= ends_line;
	if (consignment->outstanding > 0 || ends_line)
		return;
	if (broker->is_sifting && !finish_if_decided(consignment))
		move_to(&broker->waiting, consignment);
	else if (!broker->is_sifting)
		advance(broker, consignment,
				record->index + 1 == consignment->accepted ? record->route : NULL, now);
}

static void
line_ready(pgsocket socket, int events, void *arg)
{
	Broker *broker = arg;
	TimestampTz now = GetCurrentTimestamp();
	bool has_ended;

	for (Record *record = broker_line_collect(broker->line, &has_ended), *next; record;
		 record = next)
	{
		next = record->next;
		take_verdict(broker, record, now);
		broker_line_release(record);
	}
	if (has_ended && broker->has_refused)
	{
		hang_up(broker);
		broker->is_sifting = !dlist_is_empty(&broker->waiting);
	}
	else if (has_ended)
		give_up(broker, broker_setup_quote(broker->setup, broker_line_complaint(broker->line)));
	proceed(broker, now);
	if (broker->line)
		broker_line_flush(broker->line);
}

static void
lose_patience(Broker *broker)
{
	char *complaint = broker_setup_quote(broker->setup, broker_line_complaint(broker->line));

	give_up(broker, psprintf("timeout: %s",
							 complaint[0] ? complaint : "the broker did not acknowledge in time"));
}

static TimestampTz
broker_pump(TimestampTz now)
{
	TimestampTz next = DT_NOEND;
	dlist_mutable_iter iter;

	dlist_foreach_modify (iter, &connected)
	{
		Broker *broker = dlist_container(Broker, node, iter.cur);
		TimestampTz deadline;

		if (dlist_is_empty(&broker->moving))
			continue;

		/* One that is past brings us back at once, to see what it has led to. */
		deadline = dlist_head_element(Consignment, node, &broker->moving)->deadline;
		next = Min(next, deadline);
		if (deadline <= now)
			lose_patience(broker);
		else
			broker_line_flush(broker->line);
	}
	return next;
}

static void
broker_send(Destination *destination, Shipment *shipment)
{
	Broker *broker = (Broker *) destination;
	Consignment *consignment = MemoryContextAllocZero(broker->context, sizeof(Consignment));

	consignment->shipment = shipment;
	shipment->transfer = consignment;
	dlist_push_tail(&broker->waiting, &consignment->node);
	proceed(broker, GetCurrentTimestamp());
}

/* Shipments are cancelled all together, just before close(), so no record comes back to this. */
static void
broker_cancel(Destination *destination, Shipment *shipment)
{
	forget(shipment->transfer);
}

static void
broker_close(Destination *destination)
{
	hang_up((Broker *) destination);
}

static Destination *
broker_open(const Brand *brand, JsonbContainer *options)
{
	Broker *broker = palloc0(sizeof(Broker));

	broker->base =
		(Destination){.concurrency = CONCURRENCY, .batch_size = brand->run, .takes_runs = true};
	broker->brand = brand;
	broker->options = options;
	broker->timeout = MILLISECONDS(destination_timeout(options));
	broker->context = CurrentMemoryContext;
	broker->scratch =
		AllocSetContextCreate(broker->context, "outbox_saga record", ALLOCSET_DEFAULT_SIZES);
	broker->setup_context =
		AllocSetContextCreate(broker->context, "outbox_saga broker", ALLOCSET_SMALL_SIZES);
	dlist_init(&broker->moving);
	dlist_init(&broker->waiting);
	return &broker->base;
}

/* Not a part of open(): on a server that lacks the driver, the relay must serve the others. */
static void
broker_check(Destination *destination)
{
	Broker *broker = (Broker *) destination;

	(void) broker_setup_create(broker->brand, broker->options, true);
}

static Destination *
kafka_open(JsonbContainer *options)
{
	return broker_open(&kafka, options);
}

static Destination *
rabbitmq_open(JsonbContainer *options)
{
	return broker_open(&rabbitmq, options);
}

const DestinationKind kafka_destination = {
	.name = "kafka",
	.open = kafka_open,
	.check = broker_check,
	.send = broker_send,
	.cancel = broker_cancel,
	.close = broker_close,
	.pump = broker_pump,
};

const DestinationKind rabbitmq_destination = {
	.name = "rabbitmq",
	.open = rabbitmq_open,
	.check = broker_check,
	.send = broker_send,
	.cancel = broker_cancel,
	.close = broker_close,
	.pump = broker_pump,
};
