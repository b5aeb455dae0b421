/*
 * broker_setup.c
 *		From a broker's options to what its driver is given.
 */
#include "postgres.h"

#include "fmgr.h"

#include "common/error.h"
#include "common/json.h"
#include "common/settings.h"
#include "destination/broker_setup.h"
#include "destination/envelope.h"
#include "destination/redact.h"

static const Driver *
load_driver(const Brand *brand)
{
	MemoryContext context = CurrentMemoryContext;
	char *library = psprintf("$libdir/outbox_saga_%s", brand->name);
	const Driver *(*volatile entry)(void) = NULL;

	PG_TRY();
	{
		entry = (const Driver *(*)(void) )(pg_funcptr_t) load_external_function(
			library, "outbox_driver", true, NULL);
	}
	PG_CATCH();
	{
		char *reason = error_catch(context)->message;

		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("outbox.%s needs the library outbox_saga_%s, which is built where %s is "
					   "installed",
					   brand->name, brand->name, brand->client),
				errdetail_internal("%s", reason),
				errhint("Install %s (%s), and run \"make install\" again.  No restart is needed.",
						brand->client, brand->packages));
	}
	PG_END_TRY();

	if (strcmp(entry()->version, OUTBOX_SAGA_VERSION) != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("library outbox_saga_%s has version %s, but the server has loaded %s",
					   brand->name, entry()->version, OUTBOX_SAGA_VERSION),
				errhint("Install both from the same source, and restart the server."));
	return entry();
}

/* Before the "@", what a file holds is a name or a password, whatever characters it has. */
static char *
expand_url(Setup *setup, const char *source)
{
	const char *host = strrchr(source, '@');
	StringInfoData out;

	initStringInfo(&out);
	while (host && source < host)
	{
		if (!secrets_is_reference(source))
			appendStringInfoChar(&out, *source++);
		else
			for (const char *c = secrets_take(&setup->secrets, &source, "the URL"); *c; c++)
				appendStringInfo(&out, strchr(":@/?#[]%", *c) ? "%%%02X" : "%c", *c);
	}
	if (strchr(out.data, ':'))
		appendStringInfo(&setup->sensitive, "\n%s", strrchr(out.data, ':'));
	appendStringInfoString(&out, secrets_expand(&setup->secrets, source, "the URL"));
	return out.data;
}

static Setting
read_setting(Setup *setup, const char *name, const char *source)
{
	char *value = strcmp(name, "url") == 0
					  ? expand_url(setup, source)
					  : secrets_expand(&setup->secrets, source, psprintf("\"%s\"", name));

	if (strstr(name, "password"))
		appendStringInfo(&setup->sensitive, "\n%s", value);
	return (Setting){name, setup->secrets.dry_run && strstr(source, "${") ? NULL : value};
}

static Setting *
read_settings(Setup *setup, JsonbContainer *options)
{
	JsonbValue *object = json_member(options, "settings");
	JsonbIterator *iterator;
	JsonbValue value;
	Setting *settings;
	int count = 0;

	if (object == NULL || object->type != jbvBinary ||
		!JsonContainerIsObject(object->val.binary.data))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"options\" must be a JSON object"),
				errhint("Write them like {\"compression.type\": \"lz4\"}."));

	settings = palloc0((JsonContainerSize(object->val.binary.data) + 1) * sizeof(Setting));
	iterator = JsonbIteratorInit(object->val.binary.data);
	(void) JsonbIteratorNext(&iterator, &value, false);
	while (JsonbIteratorNext(&iterator, &value, true) == WJB_KEY)
	{
		char *name = slice_to_cstring(slice_trim(json_value_text(&value)));

		for (char *c = name; *c; c++)
			*c = (char) pg_ascii_tolower(*c);
		(void) JsonbIteratorNext(&iterator, &value, true);
		if (value.type == jbvBinary || value.type == jbvNull)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("option \"%s\" must be a string, a number or a boolean", name),
					errhint("Give it a value, or leave it out."));
		settings[count++] =
			read_setting(setup, name, slice_to_cstring(envelope_to_utf8(json_value_text(&value))));
	}
	return settings;
}

static Format
read_format(JsonbContainer *options)
{
	char *name = destination_text(options, "format");

	if (strcmp(name, "structured") != 0 && strcmp(name, "binary") != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("unknown format \"%s\"", name),
				errhint("Use \"structured\" or \"binary\"."));
	return format_choose(name, 1);
}

Setup *
broker_setup_create(const Brand *brand, JsonbContainer *options, bool dry_run)
{
	Setup *setup = palloc0(sizeof(Setup));
	char error[DRIVER_ERROR_BYTES];
	const char *hint;

	setup->driver = load_driver(brand);
	setup->secrets = (Secrets){.options = options, .dry_run = dry_run};
	initStringInfo(&setup->sensitive);
	setup->settings = read_settings(setup, options);
	setup->route = template_parse(destination_text(options, brand->route), TEMPLATE_HEADER,
								  brand->route_place, &setup->secrets);
	setup->format = read_format(options);
	setup->denied_networks = pstrdup(settings_denied_networks);
	secrets_write_all(&setup->secrets, &setup->sensitive);

	if ((hint = setup->driver->check(setup->settings, template_sample(setup->route), error)) !=
		NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s", broker_setup_quote(setup, error)), errhint("%s", hint));
	return setup;
}

char *
broker_setup_quote(const Setup *setup, const char *said)
{
	StringInfoData out;

	initStringInfo(&out);
	redact_write(&out, slice_of_cstring(said), strlen(said) >= DRIVER_ERROR_BYTES - 1,
				 slice_of_buffer(&setup->sensitive));
	return out.data;
}
