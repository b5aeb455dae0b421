# Alert rules for the metrics of outbox.metrics(). See docs/monitoring.md.
groups:
  - name: outbox_saga
    rules:
      - alert: OutboxMetricsStale
        expr: time() - outbox_collected_timestamp_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "The metrics of {{ $labels.database }} are no longer collected."

      - alert: OutboxStopped
        expr: outbox_problems{severity="error"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Delivery is held up in {{ $labels.database }}. Run outbox.doctor() there."

      - alert: OutboxNotDelivering
        expr: outbox_subscription_state{state=~"unavailable|overwhelmed"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subscription }} is {{ $labels.state }}. See outbox.status."

      - alert: OutboxPaused
        expr: outbox_subscription_state{state="paused"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscription }} has been paused for an hour."

      - alert: OutboxBacklogOld
        expr: outbox_oldest_age_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscription }} has a message that is over 15 minutes old."

      - alert: OutboxDeadLetters
        expr: outbox_dead_messages > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subscription }} has dead letters. See outbox.failures."

      - alert: OutboxDeliveriesFailing
        expr: |
          sum without (outcome) (rate(outbox_deliveries_total{outcome="failed"}[5m]))
            / sum without (outcome) (rate(outbox_deliveries_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the attempts for {{ $labels.subscription }} fail."

      - alert: OutboxLogPinned
        expr: outbox_retained_bytes > 10 * 2^30 and outbox_oldest_age_seconds > 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscription }} keeps over 10 GiB of the log."

      - alert: SagaStuck
        expr: outbox_sagas{status="stuck"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.saga }} has stuck instances. See saga.instances."
