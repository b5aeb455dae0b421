# Targets for development, described in docs/development.md.
#
# They must work before PostgreSQL is installed, when PGXS could not be
# included.  So whatever needs PGXS is done by a second make.

export PG_CONFIG

VENV = build/venv
WITH_CLUSTER = $(VENV)/bin/python scripts/with-cluster
WITH_TEST_CLUSTER = $(WITH_CLUSTER) -c fsync=off
PGTAP = $(wildcard test/pgtap/*.sql)

# A PostgreSQL that was built elsewhere names a compiler that may not be here.
ifeq ($(shell command -v $(firstword $(CC))),)
CC = cc
endif

# Objects that were built for one PostgreSQL do not load into another.
$(OBJS): build/pg_config.out
build/pg_config.out: FORCE
	@mkdir -p $(@D)
	@$(PG_CONFIG) | cmp -s - $@ || $(PG_CONFIG) > $@

.PHONY: FORCE psql test test-regress test-pgtap test-isolation test-e2e

$(VENV)/bin/pytest:
	python3 -m venv $(VENV) && $(VENV)/bin/pip -q install -r scripts/requirements/test.txt

psql: $(VENV)/bin/pytest
	@$(WITH_CLUSTER) -e $(EXTENSION) psql

test: test-regress test-pgtap test-isolation test-e2e

test-regress: $(VENV)/bin/pytest
	$(WITH_TEST_CLUSTER) $(MAKE) -s installcheck ISOLATION=

test-pgtap: $(VENV)/bin/pytest
	$(if $(PGTAP),$(WITH_TEST_CLUSTER) -e $(EXTENSION) -e pgtap pg_prove $(PGTAP))

test-isolation: $(VENV)/bin/pytest
	$(WITH_TEST_CLUSTER) $(MAKE) -s installcheck REGRESS=

test-e2e: $(VENV)/bin/pytest
	$(VENV)/bin/pytest $(PYTEST_ARGS)
