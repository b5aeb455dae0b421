/*
 * fake_resolver.c
 *		Preloaded into a test's server, this answers every name lookup without DNS.
 */
#define _GNU_SOURCE

#include <dlfcn.h>
#include <netdb.h>
#include <string.h>
#include <unistd.h>

int
getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
			struct addrinfo **result)
{
	__typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
	struct addrinfo numeric = hints ? *hints : (struct addrinfo){0};

	if (name && strcmp(name, "hanging.test") == 0)
		sleep(3600);
	if (name && strcmp(name, "slow.test") == 0)
		sleep(2);
	if (name && (strcmp(name, "loopback.test") == 0 || strcmp(name, "slow.test") == 0))
		name = "127.0.0.1";
	numeric.ai_flags |= AI_NUMERICHOST;
	return real(name, service, &numeric, result);
}
