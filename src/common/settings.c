/*
 * settings.c
 *		The outbox_saga.* configuration parameters.
 */
#include "postgres.h"

#include "datatype/timestamp.h"
#include "utils/guc.h"

#include "common/networks.h"
#include "common/settings.h"
#include "compat.h"

#define MAX_LABEL_BYTES 1024

bool settings_enabled = true;
int settings_max_workers = 0;
int settings_max_executors = 3;
int settings_max_failing_keys = 10000;
int settings_log_retention = SECS_PER_DAY;
int settings_saga_retention = 30 * SECS_PER_DAY;
int settings_inbox_retention = 30 * SECS_PER_DAY;
char *settings_secrets_directory;
bool settings_secrets_are_for_database;
char *settings_source;
char *settings_traceparent;
char *settings_correlation_id;

char *settings_denied_networks;

/* These values travel with every message. */
static bool
check_label(char **value, void **extra, GucSource source)
{
	if (*value && strlen(*value) > MAX_LABEL_BYTES)
	{
		GUC_check_errdetail("The limit is %d bytes.", MAX_LABEL_BYTES);
		return false;
	}
	return true;
}

/* Only a check hook is told the source.  Having an "extra" passes the answer on. */
static bool
check_secrets_directory(char **value, void **extra, GucSource source)
{
	if (source == PGC_S_DATABASE || source == PGC_S_DATABASE_USER)
		return (*extra = compat_guc_malloc(1)) != NULL;
	return true;
}

static void
assign_secrets_directory(const char *value, void *extra)
{
	settings_secrets_are_for_database = extra != NULL;
}

static void
define_label(const char *name, const char *description, char **variable)
{
	DefineCustomStringVariable(name, description, NULL, variable, "", PGC_USERSET, 0, check_label,
							   NULL, NULL);
}

void
settings_init(void)
{
	DefineCustomBoolVariable("outbox_saga.enabled", "Runs the workers that deliver and execute.",
							 "Turn it off on a physical clone of a production server.",
							 &settings_enabled, true, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("outbox_saga.max_workers",
							"Sets how many relays and executors may run at once.",
							"0 means max_worker_processes less 3, but at least 2.",
							&settings_max_workers, 0, 0, 1024, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("outbox_saga.max_executors",
							"Sets how many executors may serve one role in one database.", NULL,
							&settings_max_executors, 3, 1, 1024, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomIntVariable(
		"outbox_saga.max_failing_keys",
		"Sets how many keys may fail before a subscription takes no new messages.", NULL,
		&settings_max_failing_keys, 10000, 1, 1000000, PGC_SUSET, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("outbox_saga.log_retention",
							"Sets how long settled messages stay in the log.", NULL,
							&settings_log_retention, SECS_PER_DAY, 0, PG_INT32_MAX, PGC_SUSET,
							GUC_UNIT_S, NULL, NULL, NULL);
	DefineCustomIntVariable("outbox_saga.saga_retention",
							"Sets how long a saga is kept after it has ended.", NULL,
							&settings_saga_retention, 30 * SECS_PER_DAY, 0, PG_INT32_MAX, PGC_SUSET,
							GUC_UNIT_S, NULL, NULL, NULL);
	DefineCustomIntVariable("outbox_saga.inbox_retention",
							"Sets how long the inbox recognizes a duplicate.", NULL,
							&settings_inbox_retention, 30 * SECS_PER_DAY, 0, PG_INT32_MAX,
							PGC_SUSET, GUC_UNIT_S, NULL, NULL, NULL);

	DefineCustomStringVariable("outbox_saga.secrets_directory",
							   "Sets the directory of the files that ${name} stands for.", NULL,
							   &settings_secrets_directory, "", PGC_SUSET, GUC_SUPERUSER_ONLY,
							   check_secrets_directory, assign_secrets_directory, NULL);
	DefineCustomStringVariable(
		"outbox_saga.denied_networks", "Lists the networks that destinations may not connect to.",
		"By default those where clouds serve a machine's credentials.", &settings_denied_networks,
		"169.254.0.0/16, fe80::/10, fd00:ec2::254", PGC_SUSET, GUC_LIST_INPUT,
		networks_check_setting, networks_assign_setting, NULL);

	define_label("outbox_saga.source",
				 "Sets the source of published messages; by default, from the database's name.",
				 &settings_source);
	define_label("outbox_saga.traceparent", "Sets the traceparent attribute of published messages.",
				 &settings_traceparent);
	define_label("outbox_saga.correlation_id",
				 "Sets the correlationid attribute of published messages.",
				 &settings_correlation_id);

	MarkGUCPrefixReserved("outbox_saga");
}
