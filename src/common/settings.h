/*
 * settings.h
 *		The outbox_saga.* configuration parameters.
 */
#ifndef OUTBOX_SAGA_SETTINGS_H
#define OUTBOX_SAGA_SETTINGS_H

extern bool settings_enabled;
extern int settings_max_workers;
extern int settings_max_executors;
extern int settings_max_failing_keys;
extern int settings_log_retention; /* seconds */
extern char *settings_secrets_directory;
extern bool settings_secrets_are_for_database; /* the directory is set for this one alone */
extern int settings_saga_retention;			   /* seconds */
extern int settings_inbox_retention;		   /* seconds */
extern char *settings_denied_networks;
extern char *settings_source;
extern char *settings_traceparent;
extern char *settings_correlation_id;

extern void settings_init(void);

#endif
