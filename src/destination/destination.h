/*
 * destination.h
 *		What the relay asks of a kind of destination.
 *
 * A destination only moves bytes and says how that went.  Order, retries, the
 * circuit breaker and dead letters are written once, in src/delivery.
 */
#ifndef OUTBOX_SAGA_DESTINATION_H
#define OUTBOX_SAGA_DESTINATION_H

#include "utils/jsonb.h"

#include "log/message.h"

#define DESTINATION_MAX_BATCH 10000
#define DESTINATION_MAX_REPLY_BYTES (1024 * 1024)

typedef enum AnswerOutcome
{
	OUTCOME_DELIVERED,
	OUTCOME_FAILED,		 /* because of what was sent */
	OUTCOME_DOUBTFUL,	 /* an outage or a poison message: only other keys can tell */
	OUTCOME_UNAVAILABLE, /* no message would have fared better */
	OUTCOME_GONE,		 /* the receiver wants no more */
} AnswerOutcome;

/* What it points to lives only until finish() returns. */
typedef struct Answer
{
	AnswerOutcome outcome;
	int64 retry_after; /* microseconds that the receiver asked us to wait, or 0 */
	const char *error; /* valid in the database's encoding, and free of secrets */
	int status;		   /* HTTP's, or 0 if none came */
	int accepted;	   /* of a run: so many were delivered, and a failure is the next one's */

	/*
	 * For an addressed message, the bytes of the reply as they came.  No data if
	 * they did not all come in time, or are more than DESTINATION_MAX_REPLY_BYTES.
	 *
	 * From another database the status is 0, and OUTCOME_DELIVERED means that
	 * saga.execute() has committed there, whether the command succeeded or was
	 * refused: the body is its {"ok", "data"}, in UTF-8.  A fault has no body.
	 */
	Slice body;
} Answer;

/* Messages that are sent together, and fare alike.  An addressed one travels alone. */
typedef struct Shipment
{
	int count;
	const Message **messages;
	void *transfer; /* for the destination's own use */

	/* Call once, unless cancelled.  It frees the shipment, and does not call the destination. */
	void (*finish)(struct Shipment *shipment, const Answer *answer);
} Shipment;

/* A kind's own struct starts with this. */
typedef struct Destination
{
	const struct DestinationKind *kind;
	int concurrency;   /* shipments under way at once */
	int batch_size;	   /* messages in one */
	double rate_limit; /* shipments a second, or 0 */

	/*
	 * A shipment is then a run: messages of one key.  The destination must have
	 * none accepted before those that precede it, nor after one of them has failed.
	 */
	bool takes_runs;
} Destination;

/* Only open() runs in a transaction, and none of these may wait. */
typedef struct DestinationKind
{
	const char *name;
	bool uses_sockets;

	/*
	 * Check the options, and allocate in the current memory context.  Backends
	 * call it too, to refuse a mistake early, so it must acquire nothing else.
	 * The options outlive the destination.
	 */
	Destination *(*open)(JsonbContainer *options);

	/* Optional.  Further checks, which only the backend that declares it makes. */
	void (*check)(Destination *destination);

	/*
	 * Start a shipment, in a memory context that is reset afterwards.  To raise
	 * an error, having started nothing, is to fail the shipment.  It may also
	 * finish it at once.  The messages stay in place until it is finished.
	 */
	void (*send)(Destination *destination, Shipment *shipment);
	void (*cancel)(Destination *destination, Shipment *shipment);

	/* Optional.  Release what send() has acquired; no shipment is under way. */
	void (*close)(Destination *destination);

	/* Move all shipments of this kind along, and return when to be called again at the latest. */
	TimestampTz (*pump)(TimestampTz now);
} DestinationKind;

extern const DestinationKind http_destination;
extern const DestinationKind notify_destination;
extern const DestinationKind postgres_destination;
extern const DestinationKind kafka_destination;
extern const DestinationKind rabbitmq_destination;

extern Destination *destination_open(const char *kind, Jsonb *options);
extern TimestampTz destination_pump(TimestampTz now);

/* For open(): a numeric option, which must be there and within its bounds. */
extern double destination_number(JsonbContainer *options, const char *name, double min, double max);

/* For open(): the option "timeout", in milliseconds. */
extern long destination_timeout(JsonbContainer *options);

/* For open(): a text option, which must be there. */
extern char *destination_text(JsonbContainer *options, const char *name);

#endif
