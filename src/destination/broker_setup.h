/*
 * broker_setup.h
 *		From a broker's options to what its driver is given.
 */
#ifndef OUTBOX_SAGA_BROKER_SETUP_H
#define OUTBOX_SAGA_BROKER_SETUP_H

#include "destination/driver.h"
#include "destination/format.h"
#include "destination/template.h"

/* What the core knows of a kind of broker. */
typedef struct Brand
{
	const char *name;
	const char *client;	  /* the library that its driver needs */
	const char *packages; /* and where to get that */
	const char *route;	  /* the option that is a record's route, and its name in errors */
	const char *route_place;
	const char *prefix; /* of the headers that hold attributes */
	int run;			/* messages of a key in one shipment; 1 unless it keeps their order */
} Brand;

typedef struct Setup
{
	const Driver *driver;
	Setting *settings;
	Template *route;
	Format format;
	Secrets secrets;
	StringInfoData sensitive;
	char *denied_networks;
} Setup;

/* Loads the driver, and has it check the settings.  A dry run reads no secret's file. */
extern Setup *broker_setup_create(const Brand *brand, JsonbContainer *options, bool dry_run);

/* What a driver said, fit to be shown. */
extern char *broker_setup_quote(const Setup *setup, const char *said);

#endif
