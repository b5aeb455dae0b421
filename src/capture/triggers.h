/*
 * triggers.h
 *		Our triggers on users' tables: finding, making and removing them.
 */
#ifndef OUTBOX_SAGA_TRIGGERS_H
#define OUTBOX_SAGA_TRIGGERS_H

#include "catalog/pg_trigger.h"
#include "commands/trigger.h"

typedef enum TriggerKind
{
	KIND_CAPTURE,
	KIND_PARTITION, /* TRUNCATE triggers are not cloned, so each partition gets one of these */
	KIND_ADOPT,
	KINDS,
} TriggerKind;

typedef struct OurTrigger
{
	Oid oid;
	Oid relid;
	const char *name;
	TriggerKind kind;
	int16 event;  /* TRIGGER_TYPE_INSERT and so on */
	char enabled; /* TRIGGER_FIRES_ON_ORIGIN and so on */
	bool is_clone;
	List *options;
	Node *condition;
	List *range_table; /* of a condition that is yet to be installed */
} OurTrigger;

/* The trigger that called a function, if it is shaped like ours.  Raises otherwise. */
extern TriggerData *triggers_called(FunctionCallInfo fcinfo);

extern List *triggers_of(Oid relid);

/* An "event" of 0 stands for any.  Clones are passed over. */
extern OurTrigger *triggers_find(Oid relid, TriggerKind kind, int16 event);
extern OurTrigger *triggers_find_above(Oid partition, TriggerKind kind, int16 event);

/* Open a table of the current user's, and keep writers off it and its partitions. */
extern Relation triggers_open_table(Oid relid);

/* Raises if a table above or below this one has triggers of this kind of its own. */
extern void triggers_check_overlap(Oid relid, TriggerKind kind);

/* Make a trigger, or bring it up to date.  One that is disabled stays so. */
extern void triggers_install(const OurTrigger *wanted);
extern void triggers_remove(const OurTrigger *trigger);
extern void triggers_set_options(const OurTrigger *trigger, List *options);

/* Give the table and those below it what they need for partitions to come and go. */
extern void triggers_equip_partitions(Oid relid);

/* Raises if the current user has just attached one of our functions without the right to. */
extern void triggers_check_created(const char *name);

#endif
