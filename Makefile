# Builds and installs the extension with PGXS.  The targets for development
# (demo, psql, test, lint, bench) are in scripts/dev.mk.

EXTENSION = outbox_saga
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(EXTENSION).control)
PGFILEDESC = "outbox_saga - transactional outbox, inbox and sagas"

PG_CONFIG ?= pg_config
CURL_CONFIG ?= curl-config
PKG_CONFIG ?= pkg-config

# In dependency order: a module may use only those before it.
MODULE_DIRS = $(addprefix src/,common worker log capture destination delivery inbox saga admin)

MODULE_big = $(EXTENSION)
OBJS = $(patsubst %.c,%.o,$(wildcard src/*.c $(addsuffix /*.c,$(MODULE_DIRS))))
SHLIB_EXPORTS = src/exports.txt
HEADER_FILES = $(wildcard src/*.h $(addsuffix /*.h,$(MODULE_DIRS) $(DRIVER_DIR)))

# Each broker's driver is a library of its own, built if pkg-config finds what it
# needs.  "make DRIVERS=" builds none, and "make DRIVERS=kafka" insists on that one.
DRIVER_DIR = src/destination/drivers
ALL_DRIVERS = kafka rabbitmq
kafka_NEEDS = rdkafka
rabbitmq_NEEDS = librabbitmq openssl
DRIVERS := $(foreach driver,$(ALL_DRIVERS),\
	$(shell $(PKG_CONFIG) --exists $($(driver)_NEEDS) 2>/dev/null && echo $(driver)))
driver_objects = $(patsubst %.c,%.o,$(wildcard $(DRIVER_DIR)/$(1)*.c))
DRIVER_OBJS = $(call driver_objects,)
DRIVER_LIBS = $(DRIVERS:%=$(EXTENSION)_%$(DLSUFFIX))
EXTRA_CLEAN = $(DRIVER_OBJS) $(ALL_DRIVERS:%=$(EXTENSION)_%$(DLSUFFIX))

# The install script is each module's schema.sql (types and tables), then its
# functions, then its views.sql; the privileges come last of all.
module_sql = $(wildcard $(1)/schema.sql) \
	$(filter-out %/schema.sql %/views.sql,$(sort $(wildcard $(1)/*.sql))) \
	$(wildcard $(1)/views.sql)
SQL_PARTS = $(foreach dir,$(MODULE_DIRS),$(call module_sql,$(dir))) src/privileges.sql
DATA_built = $(EXTENSION)--$(EXTVERSION).sql
DATA = $(wildcard updates/$(EXTENSION)--*--*.sql)

REGRESS = $(sort $(basename $(notdir $(wildcard sql/*.sql))))
REGRESS_OPTS = --load-extension=$(EXTENSION) --encoding=UTF8 --no-locale
ISOLATION = $(sort $(basename $(notdir $(wildcard test/isolation/specs/*.spec))))
ISOLATION_OPTS = --inputdir=test/isolation --load-extension=$(EXTENSION)

PG_CPPFLAGS = -Isrc -DOUTBOX_SAGA_VERSION=\"$(EXTVERSION)\" $(shell $(CURL_CONFIG) --cflags 2>/dev/null) \
	-I$(includedir)
SHLIB_LINK_INTERNAL = $(libpq)
SHLIB_LINK = $(shell $(CURL_CONFIG) --libs 2>/dev/null) -pthread

# Nothing here gains from JIT inlining, and bitcode would need clang to build.
override with_llvm = no

PGXS := $(shell $(PG_CONFIG) --pgxs 2>/dev/null)
SERVER_HEADER := $(wildcard $(shell $(PG_CONFIG) --includedir-server 2>/dev/null)/postgres.h)

ifneq ($(and $(wildcard $(PGXS)),$(SERVER_HEADER)),)
include $(PGXS)

# PGXS names the awk of the machine that built PostgreSQL, but any will do.
AWK = awk
else
all install installcheck:
	$(error PostgreSQL's server headers were not found through "$(PG_CONFIG)". Install them (Debian, Ubuntu: postgresql-server-dev-NN; Fedora: postgresql-server-devel), or set PG_CONFIG)
endif

$(OBJS): $(HEADER_FILES) | check-libcurl check-libpq

# These have the version compiled in.
$(patsubst %.c,%.o,$(shell grep -rl --include='*.c' OUTBOX_SAGA_VERSION src)): $(EXTENSION).control

define driver_rules
$(call driver_objects,$(1)): $(HEADER_FILES)
$(call driver_objects,$(1)): override CPPFLAGS += $$(shell $(PKG_CONFIG) --cflags $($(1)_NEEDS))
$(EXTENSION)_$(1)$(DLSUFFIX): $(call driver_objects,$(1))
	$$(CC) $$(CFLAGS) -shared -o $$@ $$^ $$(LDFLAGS) $$(LDFLAGS_SL) \
		$$(shell $(PKG_CONFIG) --libs $($(1)_NEEDS))
endef
$(foreach driver,$(DRIVERS),$(eval $(call driver_rules,$(driver))))

.PHONY: install-drivers uninstall-drivers
all: $(DRIVER_LIBS)
install: install-drivers
uninstall: uninstall-drivers
install-drivers: $(DRIVER_LIBS) installdirs
	$(if $(DRIVER_LIBS),$(INSTALL_SHLIB) $(DRIVER_LIBS) '$(DESTDIR)$(pkglibdir)/')
uninstall-drivers:
	rm -f $(ALL_DRIVERS:%='$(DESTDIR)$(pkglibdir)/$(EXTENSION)_%$(DLSUFFIX)')

.PHONY: check-libcurl check-libpq
check-libpq:
	$(if $(wildcard $(includedir)/libpq-fe.h),@:,$(error libpq's headers were not found through "$(PG_CONFIG)". Install them (Debian, Ubuntu: libpq-dev; Fedora: libpq-devel)))

check-libcurl:
	$(if $(shell $(CURL_CONFIG) --version 2>/dev/null),@:,$(error libcurl's headers were not found through "$(CURL_CONFIG)". Install them (Debian, Ubuntu: libcurl4-openssl-dev; Fedora: libcurl-devel), or set CURL_CONFIG))

$(DATA_built): $(SQL_PARTS)
	cat $^ > $@

-include scripts/dev.mk
