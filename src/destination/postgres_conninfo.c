/*
 * postgres_conninfo.c
 *		A connection string, checked and with its secrets filled in.
 *
 * The string is parsed before references are replaced, so a secret is only ever
 * the value of the option that it stands in.
 */
#include "postgres.h"

#include <arpa/inet.h>

#include "common/string.h"
#include "miscadmin.h"
#include "postmaster/postmaster.h"
#include "utils/varlena.h"

#include "common/backoff.h"
#include "destination/declarer.h"
#include "destination/destination.h"
#include "destination/postgres_conninfo.h"
#include "destination/redact.h"

/* libpq waits while it sends its first packets, so they must fit the socket's buffer. */
#define MAX_VALUE_BYTES 8192

#define MAX_HOSTS 16
#define MAX_QUOTED_BYTES 512
#define DEFAULT_CONNECT_TIMEOUT SECONDS(10)

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._"
#define TLS_VERSIONS "TLSv1, TLSv1.1, TLSv1.2, TLSv1.3"

PG_FUNCTION_INFO_V1(outbox_postgres_label);

typedef struct Setting
{
	const char *keyword;
	const char *value; /* NULL if a dry run cannot know it */
} Setting;

typedef struct Rule
{
	const char *keyword;
	const char *choices;
	bool is_number;
	bool reads_file;
} Rule;

/*
 * What is not here is refused, whatever a later libpq may add.  A service file
 * could name a host behind our back, and Kerberos waits for its key server.
 */
static const Rule rules[] = {
	{.keyword = "application_name"},
	{"channel_binding", .choices = "disable, prefer, require"},
	{"client_encoding", .choices = "UTF8, utf8, UTF-8, utf-8"},
	{"connect_timeout", .is_number = true},
	{.keyword = "dbname"},
	{.keyword = "fallback_application_name"},
	{"gssencmode", .choices = "disable"},
	{.keyword = "host"},
	{.keyword = "hostaddr"},
	{"keepalives", .is_number = true},
	{"keepalives_count", .is_number = true},
	{"keepalives_idle", .is_number = true},
	{"keepalives_interval", .is_number = true},
	{.keyword = "options"},
	{"passfile", .reads_file = true},
	{.keyword = "password"},
	{.keyword = "port"},
	{.keyword = "require_auth"},
	{.keyword = "requirepeer"},
	{"ssl_max_protocol_version", .choices = TLS_VERSIONS},
	{"ssl_min_protocol_version", .choices = TLS_VERSIONS},
	{"sslcert", .reads_file = true},
	{"sslcrl", .reads_file = true},
	{"sslcrldir", .reads_file = true},
	{"sslkey", .reads_file = true},
	{"sslmode", .choices = "disable, allow, prefer, require, verify-ca, verify-full"},
	{"sslnegotiation", .choices = "postgres, direct"},
	{"sslpassword", .reads_file = true},
	{"sslrootcert", .reads_file = true},
	{"sslsni", .choices = "0, 1"},
	{"target_session_attrs", .choices = "any, read-write, primary"},
	{"tcp_user_timeout", .is_number = true},
	{.keyword = "user"},
};

static const Setting defaults[] = {
	{"client_encoding", "UTF8"},
	{"fallback_application_name", "outbox_saga"},
	{"gssencmode", "disable"},
	{"sslpassword", "none"}, /* or OpenSSL would ask the terminal */
	{"target_session_attrs", "read-write"},
};

void
postgres_conninfo_quote(const Conninfo *conninfo, StringInfo out, const char *said)
{
	int len = (int) strnlen(said, MAX_QUOTED_BYTES);

	redact_write(out, (Slice){said, len}, said[len] != '\0', slice_of_buffer(&conninfo->sensitive));
}

static void
refuse(const Conninfo *conninfo, const char *reason, const char *hint)
{
	StringInfoData quoted;

	initStringInfo(&quoted);
	postgres_conninfo_quote(conninfo, &quoted, reason);
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid connection string: %s", quoted.data), errhint("%s", hint));
}

static void
note_sensitive(Conninfo *conninfo, const char *string)
{
	if (string)
		appendStringInfo(&conninfo->sensitive, "\n%s", string);
}

static List *
add_setting(List *settings, const char *keyword, const char *value)
{
	Setting *setting = palloc(sizeof(Setting));

	*setting = (Setting){pstrdup(keyword), pstrdup(value)};
	return lappend(settings, setting);
}

static Setting *
find_setting(List *settings, const char *keyword)
{
	ListCell *cell;

	foreach (cell, settings)
		if (strcmp(((Setting *) lfirst(cell))->keyword, keyword) == 0)
			return lfirst(cell);
	return NULL;
}

static const char *
value_of(List *settings, const char *keyword)
{
	Setting *setting = find_setting(settings, keyword);

	return setting ? setting->value : "";
}

/* Sets *error, or else returns the options that have a value. */
static List *
parse(const char *source, char **error)
{
	char *message = NULL;
	PQconninfoOption *parsed = PQconninfoParse(source, &message);
	List *settings = NIL;

	*error = parsed ? NULL : pstrdup(message ? message : "out of memory");
	for (PQconninfoOption *option = parsed; option && option->keyword; option++)
		if (option->val && option->val[0] != '\0')
			settings = add_setting(settings, option->keyword, option->val);
	PQconninfoFree(parsed);
	PQfreemem(message);
	return settings;
}

static bool
is_number(const char *string, int min, int max)
{
	char *end;
	long number = strtol(string, &end, 10);

	return end != string && *end == '\0' && number >= min && number <= max;
}

static const Rule *
find_rule(const char *keyword)
{
	for (size_t i = 0; i < lengthof(rules); i++)
		if (strcmp(rules[i].keyword, keyword) == 0)
			return &rules[i];
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("connection option \"%s\" is not supported", keyword),
			errhint("Leave it out, and name the host, the database and the user in the string."));
}

static void
check_setting(const Conninfo *conninfo, const Setting *setting)
{
	const Rule *rule = find_rule(setting->keyword);
	const char *value = setting->value;
	bool is_system_roots =
		value && strcmp(rule->keyword, "sslrootcert") == 0 && strcmp(value, "system") == 0;
	const char *hint = NULL;

	if (rule->reads_file && !is_system_roots && !conninfo->by_superuser)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to use connection option \"%s\"", rule->keyword),
				errdetail("It makes the server read one of its files."),
				errhint("Leave it out, or have a superuser declare the subscription."));
	if (value == NULL)
		return;

	if (strlen(value) > MAX_VALUE_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("connection option \"%s\" is too long", rule->keyword),
				errhint("The limit is %d bytes.", MAX_VALUE_BYTES));
	if (rule->is_number && !is_number(value, 0, PG_INT32_MAX))
		hint = psprintf("For \"%s\", give a whole number that is not negative.", rule->keyword);
	if (rule->choices &&
		(strchr(value, ',') || !strstr(psprintf(" %s,", rule->choices), psprintf(" %s,", value))))
		hint = psprintf("For \"%s\", give one of: %s.", rule->keyword, rule->choices);
	if (hint)
		refuse(conninfo, psprintf("bad value \"%s\"", value), hint);
}

static List *
split_list(const char *list)
{
	List *items = NIL;

	for (bool more = list[0] != '\0'; more; list++)
	{
		int len = (int) strcspn(list, ",");

		items = lappend(items, slice_to_cstring(slice_trim((Slice){list, len})));
		list += len;
		more = *list == ',';
	}
	return items;
}

/* Where this server can be reached, which need not be where libpq would look. */
static const char *
own_host(void)
{
	List *places;

	if (SplitDirectoriesString(pstrdup(Unix_socket_directories), ',', &places) && places != NIL)
	{
		const char *directory = linitial(places);

		return directory[0] == '@' || directory[0] == '/' ? directory
														  : psprintf("%s/%s", DataDir, directory);
	}
	places = split_list(ListenAddresses);
	return places == NIL || strcmp(linitial(places), "*") == 0 ? "localhost" : linitial(places);
}

static bool
is_address(const char *string)
{
	struct in6_addr address;

	return inet_pton(AF_INET, string, &address) == 1 || inet_pton(AF_INET6, string, &address) == 1;
}

static void
add_host(Conninfo *conninfo, ConninfoHost host)
{
	if (host.name[0] == '\0' && host.address[0] == '\0')
	{
		host.name = own_host();
		if (host.port[0] == '\0')
			host.port = psprintf("%d", PostPortNumber);
	}
	if (host.address[0] == '\0' && is_address(host.name))
		host.address = host.name;

	if (host.address[0] != '\0' && !is_address(host.address))
		refuse(conninfo, psprintf("bad address \"%s\"", host.address),
			   "For \"hostaddr\", give an IPv4 or IPv6 address.");
	if (host.address[0] == '\0' && !postgres_conninfo_is_socket(&host) &&
		host.name[strspn(host.name, HOST_CHARACTERS)] != '\0')
		refuse(conninfo, psprintf("bad host \"%s\"", host.name),
			   "For \"host\", give a name, an address or the directory of a socket.");
	if (host.port[0] != '\0' && !is_number(host.port, 1, PG_UINT16_MAX))
		refuse(conninfo, psprintf("bad port \"%s\"", host.port),
			   "For \"port\", give a number from 1 to 65535.");
	conninfo->hosts = lappend(conninfo->hosts, memcpy(palloc(sizeof(host)), &host, sizeof(host)));
}

static List *
list_option(const Conninfo *conninfo, const char *keyword, bool *unknown)
{
	const char *value = value_of(conninfo->settings, keyword);

	*unknown |= value == NULL;
	return value ? split_list(value) : NIL;
}

static void
set_hosts(Conninfo *conninfo)
{
	bool unknown = false;
	List *names = list_option(conninfo, "host", &unknown);
	List *addresses = list_option(conninfo, "hostaddr", &unknown);
	List *ports = list_option(conninfo, "port", &unknown);
	int count = Max(Max(list_length(names), list_length(addresses)), 1);

	if (unknown)
		return;
	if (count > MAX_HOSTS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("connection string has too many hosts"),
				errhint("The limit is %d.", MAX_HOSTS));
	if ((names && addresses && list_length(names) != list_length(addresses)) ||
		(list_length(ports) > 1 && list_length(ports) != count))
		refuse(conninfo, "its lists differ in length",
			   "Give one port for all hosts or one for each, and an address for each or none.");

	for (int i = 0; i < count; i++)
		add_host(conninfo, (ConninfoHost){
							   .name = names ? list_nth(names, i) : "",
							   .address = addresses ? list_nth(addresses, i) : "",
							   .port = ports ? list_nth(ports, i % list_length(ports)) : "",
						   });
}

static bool
is_one_reference(const char *source)
{
	return secrets_is_reference(source) && strchr(source, '}') == source + strlen(source) - 1;
}

/* After a slash in a URI's password, libpq takes the rest for the database, which is shown. */
static bool
has_login_in_path(const char *source)
{
	const char *path = strstr(source, "://");

	if (path == NULL || memchr(source, '=', path - source) || !(path = strchr(path + 3, '/')))
		return false;
	return path[strcspn(path, "@?")] == '@';
}

static void
fill_in_secrets(Conninfo *conninfo)
{
	ListCell *cell;

	foreach (cell, conninfo->settings)
	{
		Setting *setting = lfirst(cell);
		char *value;

		if (!strstr(setting->value, "${"))
			continue;
		value = secrets_expand(&conninfo->secrets, setting->value,
							   psprintf("connection option \"%s\"", setting->keyword));
		setting->value = conninfo->secrets.dry_run ? NULL : value;
	}
}

static void
check_settings(Conninfo *conninfo)
{
	ListCell *cell;

	foreach (cell, conninfo->settings)
		check_setting(conninfo, lfirst(cell));
	if (!find_setting(conninfo->settings, "dbname"))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid connection string: it names no database"),
				errhint("Add dbname=..., or a path to the URI."));
	if (!conninfo->by_superuser && !find_setting(conninfo->settings, "password"))
		ereport(ERROR, errcode(ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
				errmsg("password is required"),
				errdetail("Only a superuser may connect with the server's own identity."),
				errhint("Add password=... or password=${name} to the connection string."));
	set_hosts(conninfo);
}

static void
add_default(Conninfo *conninfo, const char *keyword, const char *value)
{
	if (!find_setting(conninfo->settings, keyword))
		conninfo->settings = add_setting(conninfo->settings, keyword, value);
}

Conninfo *
postgres_conninfo_create(JsonbContainer *options, bool dry_run)
{
	Conninfo *conninfo = palloc0(sizeof(Conninfo));
	const char *source = destination_text(options, "conninfo");
	bool is_secret = is_one_reference(source);
	const char *seconds;
	char *error;

	conninfo->secrets.dry_run = dry_run;
	conninfo->secrets.options = options;
	conninfo->by_superuser =
		dry_run ? declarer_was_superuser(options) : declarer_is_superuser(options);
	initStringInfo(&conninfo->sensitive);
	if (is_secret)
		source = secrets_expand(&conninfo->secrets, source, "the connection string");
	if (is_secret && dry_run)
		return conninfo;

	/* In a string that is wrong, any word may be a piece of the password. */
	if (is_secret || strstr(source, "password") || strchr(source, '@'))
		note_sensitive(conninfo, source);
	if (has_login_in_path(source))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid connection string: the URI has \"@\" after \"/\""),
			errhint("Write \"/\" in a password as %%2F, and \"@\" in a database's name as %%40."));
	conninfo->settings = parse(source, &error);
	if (error)
		refuse(conninfo, error,
			   "Write it like \"host=db.example.com dbname=kitchen\" or "
			   "\"postgresql://db.example.com/kitchen\".");
	if (!is_secret)
		fill_in_secrets(conninfo);
	secrets_write_all(&conninfo->secrets, &conninfo->sensitive);
	check_settings(conninfo);

	resetStringInfo(&conninfo->sensitive);
	secrets_write_all(&conninfo->secrets, &conninfo->sensitive);
	note_sensitive(conninfo, value_of(conninfo->settings, "password"));
	note_sensitive(conninfo, value_of(conninfo->settings, "sslpassword"));

	for (size_t i = 0; i < lengthof(defaults); i++)
		add_default(conninfo, defaults[i].keyword, defaults[i].value);
	add_default(conninfo, "user", destination_text(options, "declared_by"));

	/* No file can have this name, so libpq presents no certificate of the server's. */
	if (!conninfo->by_superuser)
		add_default(conninfo, "sslcert", "/dev/null/none");

	seconds = value_of(conninfo->settings, "connect_timeout");
	conninfo->connect_timeout = seconds ? SECONDS(strtol(seconds, NULL, 10)) : 0;
	if (conninfo->connect_timeout == 0)
		conninfo->connect_timeout = DEFAULT_CONNECT_TIMEOUT;
	return conninfo;
}

/* What the server happened to be started with must not fill the gaps in a connection string. */
static void
forget_environment(void)
{
	static bool done;
	PQconninfoOption *all = done ? NULL : PQconninfoParse("", NULL);

	for (PQconninfoOption *option = all; option && option->keyword; option++)
		if (option->envvar)
			unsetenv(option->envvar);
	done |= all != NULL;
	PQconninfoFree(all);
}

PGconn *
postgres_conninfo_connect(const Conninfo *conninfo, const ConninfoHost *host)
{
	const char *keywords[lengthof(rules) + 1] = {"host", "hostaddr", "port"};
	const char *values[lengthof(rules) + 1] = {host->name, host->address, host->port};
	int count = 3;
	ListCell *cell;

	foreach (cell, conninfo->settings)
	{
		const Setting *setting = lfirst(cell);

		if (strncmp(setting->keyword, "host", strlen("host")) != 0 &&
			strcmp(setting->keyword, "port") != 0)
		{
			keywords[count] = setting->keyword;
			values[count++] = setting->value;
		}
	}
	forget_environment();
	return PQconnectStartParams(keywords, values, false);
}

/* Of a string that has been checked: where it leads, with references left as they are. */
Datum
outbox_postgres_label(PG_FUNCTION_ARGS)
{
	char *source = TextDatumGetCString(PG_GETARG_DATUM(0));
	char *error;
	List *settings = parse(source, &error);
	const char *host = value_of(settings, find_setting(settings, "host") ? "host" : "hostaddr");
	const char *port = value_of(settings, "port");

	if (is_one_reference(source))
		return CStringGetTextDatum(psprintf("postgres %s", source));
	return CStringGetTextDatum(psprintf("postgres %s%s%s%s%s", host, port[0] ? ":" : "", port,
										host[0] || port[0] ? "/" : "",
										value_of(settings, "dbname")));
}
