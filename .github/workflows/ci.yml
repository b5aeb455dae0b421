name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  make:
    name: ${{ matrix.target }} on ${{ matrix.major }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: test COPT=-Werror, major: 15 }
          - { target: test COPT=-Werror, major: 16 }
          - { target: test COPT=-Werror, major: 17 }
          - { target: test COPT=-Werror, major: 18 }
          - { target: lint, major: 15 }
          - { target: test-brokers, major: 18 }
          - { target: test-clients, major: 18 }
          - { target: test-packages, major: 18 }
    env:
      MAJOR: ${{ matrix.major }}
      PG_CONFIG: /usr/lib/postgresql/${{ matrix.major }}/bin/pg_config
    steps:
      - uses: actions/checkout@v5
        with:
          # The update test builds each release from its commit.
          fetch-depth: 0
          persist-credentials: false
      - name: Install PostgreSQL
        run: |
          sudo apt-get update
          sudo apt-get install --yes postgresql-common
          echo 'create_main_cluster = false' | sudo tee -a /etc/postgresql-common/createcluster.conf
          sudo /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y
          sudo apt-get install --yes "postgresql-$MAJOR" "postgresql-server-dev-$MAJOR"
      - run: make ${{ matrix.target }}

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker build --tag outbox_saga .
      - name: Publish a message in a container
        run: |
          docker run --detach --name db --env POSTGRES_PASSWORD="$(openssl rand -hex 16)" outbox_saga
          timeout 60 sh -c 'until docker exec db pg_isready --host 127.0.0.1; do sleep 1; done'
          docker exec db psql --username postgres --set ON_ERROR_STOP=1 \
            --command 'SHOW outbox_saga.enabled' --command 'CREATE EXTENSION outbox_saga' \
            --command "SELECT outbox.publish('greeting', '{}')"
