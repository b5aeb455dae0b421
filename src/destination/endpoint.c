/*
 * endpoint.c
 *		The options of an HTTP destination, checked and with its secrets filled in.
 *
 * Almost any of them may be a secret, so errors describe and do not quote.
 */
#include "postgres.h"

#include "datatype/timestamp.h"

#include "common/json.h"
#include "destination/endpoint.h"
#include "destination/percent.h"

#define MAX_HEADERS 100
#define MAX_TEMPLATE_BYTES (16 * 1024)

#define TOKEN_CHARACTERS                                                                           \
	"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"

#define refuse(message, hint)                                                                      \
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), message, errhint(hint))

#define refuse_url(reason)                                                                         \
	refuse(errmsg("invalid URL: %s", reason), "Write it like \"https://example.com/events\".")

/* These frame the request, which is libcurl's business. */
static const char *const framing_headers[] = {
	"Connection", "Content-Length", "Expect", "Keep-Alive", "TE", "Transfer-Encoding", "Upgrade",
};

static const char *const signature_headers[] = {
	"webhook-id",
	"webhook-signature",
	"webhook-timestamp",
};

typedef struct UrlParts
{
	Slice user; /* with the password */
	Slice host; /* with the port */
	const char *target;
} UrlParts;

void
endpoint_note_sensitive(StringInfo sensitive, Slice string)
{
	appendStringInfoChar(sensitive, '\n');
	slice_append(sensitive, string);
	if (string.len > 0 && memchr(string.data, '%', string.len))
	{
		appendStringInfoChar(sensitive, '\n');
		percent_decode(sensitive, string);
	}
}

static Template *
parse_template(Endpoint *endpoint, Slice source, TemplateUse use, const char *place)
{
	Template *template;

	if (source.len > MAX_TEMPLATE_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("%s is too long", place),
				errhint("The limit is %d bytes.", MAX_TEMPLATE_BYTES));
	template = template_parse(slice_to_cstring(source), use, place, &endpoint->secrets);
	if (template->placeholders && endpoint->format == FORMAT_BATCH)
		refuse(errmsg("cannot fill in %s for a batch", place),
			   "A placeholder stands for a part of one message. Use a batch_size of 1.");
	return template;
}

static UrlParts
split_url(const char *url)
{
	UrlParts parts = {0};
	const char *start;

	if (pg_strncasecmp(url, "http://", strlen("http://")) != 0 &&
		pg_strncasecmp(url, "https://", strlen("https://")) != 0)
		refuse_url("it does not start with http:// or https://");

	parts.host.data = start = strchr(url, '/') + 2;
	parts.target = start + strcspn(start, "/?");
	for (const char *at = start; at < parts.target; at++)
	{
		if (*at == '@')
		{
			parts.user = (Slice){start, (int) (at - start)};
			parts.host.data = at + 1;
		}
	}
	parts.host.len = (int) (parts.target - parts.host.data);
	return parts;
}

static bool
host_is_secret(const char *source)
{
	return secrets_is_reference(source) ||
		   strstr(slice_to_cstring(split_url(source).host), "${") != NULL;
}

static void
check_with_libcurl(const char *url)
{
	CURLU *parsed = curl_url();
	CURLUcode code = parsed ? curl_url_set(parsed, CURLUPART_URL, url, 0) : CURLUE_OUT_OF_MEMORY;

	curl_url_cleanup(parsed);
	if (code != CURLUE_OK)
		refuse_url(curl_url_strerror(code));
}

/* A user and password travel as Basic authentication. */
static void
note_credentials(StringInfo sensitive, Slice user)
{
	StringInfoData decoded;

	initStringInfo(&decoded);
	percent_decode(&decoded, user);
	if (!memchr(user.data, ':', user.len))
		appendStringInfoChar(&decoded, ':');
	endpoint_note_sensitive(sensitive, user);
	appendStringInfoChar(sensitive, '\n');
	signature_write_base64(sensitive, slice_of_buffer(&decoded));
}

static void
set_url(Endpoint *endpoint, const char *source)
{
	Template *url = parse_template(endpoint, slice_of_cstring(source), TEMPLATE_URL, "the URL");
	bool hides_host = host_is_secret(source);
	StringInfoData head;
	UrlParts parts;

	endpoint->url = url;
	if (hides_host && endpoint->secrets.dry_run)
		return;

	parts = split_url(url->head);
	if (url->placeholders && parts.target[0] == '\0')
		refuse(errmsg("invalid URL: a placeholder stands before the path"),
			   "A message cannot choose the host. Put placeholders in the path or the query.");
	if (parts.host.len == 0)
		refuse_url("it has no host");

	initStringInfo(&head);
	appendBinaryStringInfo(&head, url->head, (int) (parts.target - url->head));
	percent_encode(&head, slice_of_cstring(parts.target), PERCENT_URL);
	check_with_libcurl(head.data);
	url->head = slice_to_cstring(slice_of_buffer(&head));
	pfree(head.data);

	endpoint->tls.is_used = pg_strncasecmp(url->head, "https:", strlen("https:")) == 0;
	endpoint_note_sensitive(&endpoint->sensitive, slice_of_cstring(parts.target));
	if (hides_host)
		endpoint_note_sensitive(&endpoint->sensitive, parts.host);
	if (parts.user.data)
		note_credentials(&endpoint->sensitive, parts.user);
}

static bool
is_among(const char *name, const char *const *names, int count)
{
	for (int i = 0; i < count; i++)
		if (pg_strcasecmp(name, names[i]) == 0)
			return true;
	return false;
}

static void
check_header_name(const Endpoint *endpoint, const char *name, bool is_signed)
{
	int valid = (int) strspn(name, TOKEN_CHARACTERS);

	/* What follows may be a value that was written into the name. */
	if (valid == 0 || name[valid] != '\0')
		refuse(errmsg("header name is invalid after \"%.*s\"", valid, name),
			   "Write headers like {\"X-Api-Key\": \"${api_key}\"}.");
	if (is_among(name, framing_headers, lengthof(framing_headers)) ||
		(is_signed && is_among(name, signature_headers, lengthof(signature_headers))) ||
		(format_has_headers(endpoint->format) && pg_strncasecmp(name, "ce-", strlen("ce-")) == 0))
		refuse(errmsg("cannot set header \"%s\"", name), "The destination sets it. Leave it out.");
}

static void
add_header(Endpoint *endpoint, char *name, JsonbValue *value)
{
	HeaderTemplate *header = palloc(sizeof(HeaderTemplate));

	if (value->type == jbvNull || value->type == jbvBinary)
		refuse(errmsg("header \"%s\" is null, an object or an array", name),
			   "Give a string, a number or a boolean.");
	header->name = name;
	header->value = parse_template(endpoint, slice_trim(json_value_text(value)), TEMPLATE_HEADER,
								   psprintf("header \"%s\"", name));
	if (header->value->placeholders)
		endpoint->header_templates = lappend(endpoint->header_templates, header);
	else
	{
		format_add_header(&endpoint->headers, name, slice_of_cstring(header->value->head));
		endpoint_note_sensitive(&endpoint->sensitive, slice_of_cstring(header->value->head));
	}
}

/* Returns how many there are, and their names. */
static int
add_given_headers(Endpoint *endpoint, JsonbValue *given, bool is_signed, const char **names)
{
	JsonbIterator *iterator;
	JsonbValue item;
	int count = 0;

	if (given->type != jbvBinary || !JsonContainerIsObject(given->val.binary.data) ||
		JsonContainerSize(given->val.binary.data) > MAX_HEADERS)
		refuse(errmsg("headers must be a JSON object of at most %d members", MAX_HEADERS),
			   "Write them like {\"X-Api-Key\": \"${api_key}\"}.");

	iterator = JsonbIteratorInit(given->val.binary.data);
	(void) JsonbIteratorNext(&iterator, &item, false);
	while (JsonbIteratorNext(&iterator, &item, true) == WJB_KEY)
	{
		char *name = slice_to_cstring(slice_trim(json_value_text(&item)));

		check_header_name(endpoint, name, is_signed);
		if (is_among(name, names, count))
			refuse(errmsg("header \"%s\" is given twice", name),
				   "Letter case does not tell header names apart.");
		names[count++] = name;
		(void) JsonbIteratorNext(&iterator, &item, true);
		add_header(endpoint, name, &item);
	}
	return count;
}

static void
set_headers(Endpoint *endpoint, JsonbValue *given, bool is_signed)
{
	/* Or libcurl would wait for permission to send a large body. */
	static struct curl_slist no_expect = {"Expect:", NULL};
	const char *names[MAX_HEADERS];
	int count;

	endpoint->headers = &no_expect;
	count = given ? add_given_headers(endpoint, given, is_signed, names) : 0;

	endpoint->has_own_idempotency_key = is_among("Idempotency-Key", names, count);
	endpoint->has_own_content_type = is_among("Content-Type", names, count);
	if (!is_among("User-Agent", names, count))
		format_add_header(&endpoint->headers, "User-Agent",
						  slice_of_cstring("outbox_saga/" OUTBOX_SAGA_VERSION));
}

/* NULL if a dry run cannot know it. */
static char *
expand(Endpoint *endpoint, const char *source, const char *name)
{
	char *content = secrets_expand(&endpoint->secrets, source, psprintf("\"%s\"", name));

	return endpoint->secrets.dry_run && strcmp(content, source) != 0 ? NULL : content;
}

static void
set_keys(Endpoint *endpoint, const char *source)
{
	char *secrets = expand(endpoint, source, "secret");

	if (secrets)
	{
		endpoint->keys = signature_parse_keys(secrets);
		endpoint_note_sensitive(&endpoint->sensitive, slice_of_cstring(secrets));
	}
}

/* PEM text and never a path, with which a role could have the server open any file. */
static Slice
read_pem(Endpoint *endpoint, JsonbContainer *options, const char *name, const char *label)
{
	char *source = json_member_text(options, name);
	char *pem = source ? expand(endpoint, source, name) : NULL;

	if (pem && !strstr(pem, psprintf("%s-----", label)))
		refuse(errmsg("\"%s\" holds no %s in PEM format", name, label),
			   "Give the PEM text, or ${name} for a file in outbox_saga.secrets_directory.");
	return slice_of_cstring(pem ? pem : source);
}

static void
set_tls(Endpoint *endpoint, JsonbContainer *options)
{
	TransferTls *tls = &endpoint->tls;
	bool knows_scheme = !endpoint->secrets.dry_run ||
						pg_strncasecmp(endpoint->url->head, "http:", strlen("http:")) == 0;

	tls->verify = strcmp(destination_text(options, "verify_tls"), "false") != 0;
	tls->ca_cert = read_pem(endpoint, options, "ca_cert", "CERTIFICATE");
	tls->client_cert = read_pem(endpoint, options, "client_cert", "CERTIFICATE");
	tls->client_key = read_pem(endpoint, options, "client_key", "PRIVATE KEY");

	if ((tls->client_cert.data == NULL) != (tls->client_key.data == NULL))
		refuse(errmsg("\"client_cert\" and \"client_key\" must be given together"),
			   "If one file holds both, name it twice.");
	if (tls->ca_cert.data && !tls->verify)
		refuse(errmsg("cannot use \"ca_cert\" with \"verify_tls\" off"), "Leave one of them out.");
	if ((tls->ca_cert.data || tls->client_cert.data) && knows_scheme && !tls->is_used)
		refuse(errmsg("cannot use certificates with an http:// URL"), "Use https://.");
}

Endpoint *
endpoint_create(JsonbContainer *options, int batch_size, bool dry_run)
{
	Endpoint *endpoint = palloc0(sizeof(Endpoint));
	char *secret = json_member_text(options, "secret");

	endpoint->secrets.dry_run = dry_run;
	endpoint->secrets.options = options;
	endpoint->format = format_choose(destination_text(options, "format"), batch_size);
	endpoint->timeout_ms = destination_timeout(options);
	initStringInfo(&endpoint->sensitive);

	set_url(endpoint, destination_text(options, "url"));
	set_headers(endpoint, json_member(options, "headers"), secret != NULL);
	if (secret)
		set_keys(endpoint, secret);
	set_tls(endpoint, options);
	return endpoint;
}
