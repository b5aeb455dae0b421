/*
 * networks.c
 *		The addresses that destinations may not connect to.
 *
 * IPv4 is kept in its IPv6-mapped form, so both spellings of an address are one.
 */
#include "postgres.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <pthread.h>

#include "common/string.h"
#include "utils/builtins.h"
#include "utils/inet.h"

#include "common/networks.h"

#define MAX_NETWORKS 256
#define SEPARATORS ", \t\r\n"

#define ADDRESS_BITS 128
#define IPV4_OFFSET 12

PG_FUNCTION_INFO_V1(outbox_is_denied);

typedef struct Network
{
	struct in6_addr address;
	int bits;
} Network;

/* The threads of brokers' drivers read the list too. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Network denied[MAX_NETWORKS];
static int ndenied;

static struct in6_addr
map_ipv4(const void *ipv4)
{
	struct in6_addr mapped = {.s6_addr = {[10] = 0xff, [11] = 0xff}};

	memcpy(mapped.s6_addr + IPV4_OFFSET, ipv4, sizeof(struct in_addr));
	return mapped;
}

/* Returns how many bits the text spelt out, or 0 if it is no address. */
static int
parse_address(const char *string, struct in6_addr *address)
{
	struct in_addr ipv4;

	if (inet_pton(AF_INET, string, &ipv4) != 1)
		return inet_pton(AF_INET6, string, address) == 1 ? ADDRESS_BITS : 0;
	*address = map_ipv4(&ipv4);
	return 32;
}

static bool
parse_network(const char *item, size_t len, Network *network)
{
	char string[INET6_ADDRSTRLEN + sizeof("/128")];
	char *slash;
	char *end;
	int width;
	int bits;

	if (len >= sizeof(string))
		return false;
	strlcpy(string, item, len + 1);
	if ((slash = strchr(string, '/')) != NULL)
		*slash = '\0';
	if ((bits = width = parse_address(string, &network->address)) == 0)
		return false;
	if (slash)
	{
		bits = strtoint(slash + 1, &end, 10);
		if (end == slash + 1 || *end != '\0' || bits < 0 || bits > width)
			return false;
	}
	network->bits = ADDRESS_BITS - width + bits;
	return true;
}

/* Returns how many there are, or -1. */
static int
parse_networks(const char *list, Network *networks)
{
	int count = 0;

	while (*(list += strspn(list, SEPARATORS)) != '\0')
	{
		size_t len = strcspn(list, SEPARATORS);

		if (count == MAX_NETWORKS)
		{
			GUC_check_errdetail("The limit is %d networks.", MAX_NETWORKS);
			return -1;
		}
		if (!parse_network(list, len, &networks[count++]))
		{
			GUC_check_errdetail("\"%.*s\" is not an address or a network.", (int) len, list);
			GUC_check_errhint("Write a list like \"169.254.0.0/16, fe80::/10\".");
			return -1;
		}
		list += len;
	}
	return count;
}

bool
networks_check_setting(char **value, void **extra, GucSource source)
{
	Network networks[MAX_NETWORKS];

	return parse_networks(*value, networks) >= 0;
}

void
networks_assign_setting(const char *value, void *extra)
{
	pthread_mutex_lock(&lock);
	ndenied = parse_networks(value, denied);
	pthread_mutex_unlock(&lock);
}

static bool
is_listed(struct in6_addr address)
{
	bool found = false;

	pthread_mutex_lock(&lock);
	for (int i = 0; i < ndenied && !found; i++)
	{
		/* An IPv6 network such as ::/0 says nothing of IPv4. */
		if (IN6_IS_ADDR_V4MAPPED(&address) && denied[i].bits < IPV4_OFFSET * BITS_PER_BYTE)
			continue;
		found = bitncmp(address.s6_addr, denied[i].address.s6_addr, denied[i].bits) == 0;
	}
	pthread_mutex_unlock(&lock);
	return found;
}

/* Some addresses lead to another: NAT64's to the IPv4 in them, the unspecified to loopback. */
static bool
is_denied(struct in6_addr address)
{
	static const uint8 nat64[IPV4_OFFSET] = {0x00, 0x64, 0xff, 0x9b};
	static const uint8 unspecified[] = {0, 0, 0, 0};
	static const uint8 loopback[] = {127, 0, 0, 1};
	const uint8 *ipv4 = address.s6_addr + IPV4_OFFSET;

	if (is_listed(address))
		return true;
	if (memcmp(address.s6_addr, nat64, sizeof(nat64)) == 0)
		return is_listed(map_ipv4(ipv4));
	if (IN6_IS_ADDR_V4MAPPED(&address) && memcmp(ipv4, unspecified, sizeof(unspecified)) == 0)
		return is_listed(map_ipv4(loopback));
	return IN6_IS_ADDR_UNSPECIFIED(&address) && is_listed(in6addr_loopback);
}

bool
networks_deny(const struct sockaddr *address)
{
	if (address->sa_family == AF_INET)
		return is_denied(map_ipv4(&((const struct sockaddr_in *) address)->sin_addr));
	return address->sa_family != AF_INET6 ||
		   is_denied(((const struct sockaddr_in6 *) address)->sin6_addr);
}

bool
networks_deny_text(const char *address)
{
	struct in6_addr parsed;

	return parse_address(address, &parsed) > 0 && is_denied(parsed);
}

Datum
outbox_is_denied(PG_FUNCTION_ARGS)
{
	inet *address = PG_GETARG_INET_PP(0);
	struct in6_addr ipv6;

	if (ip_family(address) == PGSQL_AF_INET)
		ipv6 = map_ipv4(ip_addr(address));
	else
		memcpy(&ipv6, ip_addr(address), sizeof(ipv6));
	PG_RETURN_BOOL(is_denied(ipv6));
}
