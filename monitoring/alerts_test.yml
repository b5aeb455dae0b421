# For "promtool test rules": each alert is quiet at first, and then fires.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'outbox_collected_timestamp_seconds{database="shop"}'
        values: 0+60x10 600x10
    alert_rule_test:
      - {alertname: OutboxMetricsStale, eval_time: 14m, exp_alerts: []}
      - alertname: OutboxMetricsStale
        eval_time: 16m
        exp_alerts:
          - exp_labels: {database: shop, severity: warning}
            exp_annotations:
              summary: The metrics of shop are no longer collected.

  - interval: 1m
    input_series:
      - series: 'outbox_problems{database="shop",severity="error"}'
        values: 0 1 0 1x5
      - series: 'outbox_problems{database="shop",severity="warning"}'
        values: 1x8
    alert_rule_test:
      - {alertname: OutboxStopped, eval_time: 4m, exp_alerts: []}
      - alertname: OutboxStopped
        eval_time: 5m
        exp_alerts:
          - exp_labels: {database: shop, severity: critical}
            exp_annotations:
              summary: Delivery is held up in shop. Run outbox.doctor() there.

  - interval: 1m
    input_series:
      - series: 'outbox_subscription_state{database="shop",subscription="hook",state="unavailable"}'
        values: 1x10
      - series: 'outbox_subscription_state{database="shop",subscription="hook",state="overwhelmed"}'
        values: 0x10
    alert_rule_test:
      - {alertname: OutboxNotDelivering, eval_time: 4m, exp_alerts: []}
      - alertname: OutboxNotDelivering
        eval_time: 5m
        exp_alerts:
          - exp_labels: {database: shop, subscription: hook, severity: critical, state: unavailable}
            exp_annotations:
              summary: hook is unavailable. See outbox.status.

  - interval: 1m
    input_series:
      - series: 'outbox_subscription_state{database="shop",subscription="hook",state="paused"}'
        values: 1x70
    alert_rule_test:
      - {alertname: OutboxPaused, eval_time: 59m, exp_alerts: []}
      - alertname: OutboxPaused
        eval_time: 60m
        exp_alerts:
          - exp_labels: {database: shop, subscription: hook, severity: warning, state: paused}
            exp_annotations:
              summary: hook has been paused for an hour.

  - interval: 1m
    input_series:
      - series: 'outbox_oldest_age_seconds{database="shop",subscription="hook"}'
        values: 0+60x30
    alert_rule_test:
      - {alertname: OutboxBacklogOld, eval_time: 20m, exp_alerts: []}
      - alertname: OutboxBacklogOld
        eval_time: 21m
        exp_alerts:
          - exp_labels: {database: shop, subscription: hook, severity: warning}
            exp_annotations:
              summary: hook has a message that is over 15 minutes old.

  - interval: 1m
    input_series:
      - series: 'outbox_dead_messages{database="shop",subscription="hook"}'
        values: 0 0 1
    alert_rule_test:
      - {alertname: OutboxDeadLetters, eval_time: 1m, exp_alerts: []}
      - alertname: OutboxDeadLetters
        eval_time: 2m
        exp_alerts:
          - exp_labels: {database: shop, subscription: hook, severity: critical}
            exp_annotations:
              summary: hook has dead letters. See outbox.failures.

  - interval: 1m
    input_series:
      - series: 'outbox_deliveries_total{database="shop",subscription="hook",outcome="delivered"}'
        values: 0+100x50
      - series: 'outbox_deliveries_total{database="shop",subscription="hook",outcome="failed"}'
        values: 0+5x20 150+50x29
    alert_rule_test:
      - {alertname: OutboxDeliveriesFailing, eval_time: 25m, exp_alerts: []}
      - alertname: OutboxDeliveriesFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {database: shop, subscription: hook, severity: warning}
            exp_annotations:
              summary: Over a tenth of the attempts for hook fail.

  - interval: 1m
    input_series:
      - series: 'outbox_retained_bytes{database="shop",subscription="hook"}'
        values: 20000000000x90
      - series: 'outbox_oldest_age_seconds{database="shop",subscription="hook"}'
        values: 0+60x90
    alert_rule_test:
      - {alertname: OutboxLogPinned, eval_time: 70m, exp_alerts: []}
      - alertname: OutboxLogPinned
        eval_time: 80m
        exp_alerts:
          - exp_labels: {database: shop, subscription: hook, severity: warning}
            exp_annotations:
              summary: hook keeps over 10 GiB of the log.

  - interval: 1m
    input_series:
      - series: 'outbox_sagas{database="shop",saga="order",status="stuck"}'
        values: 0 0 1
      - series: 'outbox_sagas{database="shop",saga="order",status="running"}'
        values: 5 5 4
    alert_rule_test:
      - {alertname: SagaStuck, eval_time: 1m, exp_alerts: []}
      - alertname: SagaStuck
        eval_time: 2m
        exp_alerts:
          - exp_labels: {database: shop, saga: order, status: stuck, severity: critical}
            exp_annotations:
              summary: order has stuck instances. See saga.instances.
