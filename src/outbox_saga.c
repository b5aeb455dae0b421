/*
 * outbox_saga.c
 *		The library's entry point, which ties the modules together.
 */
#include "postgres.h"

#include "fmgr.h"

PG_MODULE_MAGIC;
