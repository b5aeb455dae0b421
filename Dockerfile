# The official image, with outbox_saga and its drivers installed and the library preloaded.
#
#   docker build --build-arg PG_MAJOR=18 --tag outbox_saga .

ARG PG_MAJOR=18

FROM postgres:$PG_MAJOR AS build
WORKDIR /source
COPY . .
RUN export PG_CONFIG="/usr/lib/postgresql/$PG_MAJOR/bin/pg_config" DEB_BUILD_OPTIONS=noautodbgsym \
    && scripts/install-deps deb \
    && make deb

FROM postgres:$PG_MAJOR
RUN --mount=from=build,source=/source/build/deb,target=/deb \
    apt-get update \
    && apt-get install --yes --no-install-recommends /deb/*.deb \
    && rm -rf /var/lib/apt/lists/*
# initdb copies this file, so the scripts in /docker-entrypoint-initdb.d have the preload too.
RUN echo "shared_preload_libraries = 'outbox_saga'" >>"/usr/share/postgresql/$PG_MAJOR/postgresql.conf.sample"
