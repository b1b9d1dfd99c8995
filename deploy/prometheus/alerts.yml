groups:
  - name: warmprefix
    rules:
      # Only of models that report cached tokens, so that a silent provider does not look like a miss.
      # Warmings count, because they meet the misses that their turns would have met.
      - record: profile:warmprefix_input_tokens:rate30m
        expr: |
          sum by (profile) (
            rate(warmprefix_tokens_total{kind="input", purpose=~"turn|warm"}[30m])
            and ignoring (kind) rate(warmprefix_tokens_total{kind="cached", purpose=~"turn|warm"}[30m])
          )

      - record: profile:warmprefix_cached_tokens:rate30m
        expr: sum by (profile) (rate(warmprefix_tokens_total{kind="cached", purpose=~"turn|warm"}[30m]))

      # A profile is compared with its own past, because a good hit rate depends on how long its chats are.
      # The floor of 50 tokens a second, 90,000 in the half hour, keeps a few first turns from firing it.
      - alert: WarmprefixHitRateFalling
        expr: |
          profile:warmprefix_cached_tokens:rate30m / profile:warmprefix_input_tokens:rate30m
            < 0.8 * sum_over_time(profile:warmprefix_cached_tokens:rate30m[1d] offset 1h)
                  / sum_over_time(profile:warmprefix_input_tokens:rate30m[1d] offset 1h)
          and profile:warmprefix_input_tokens:rate30m > 50
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The hit rate of profile {{ $labels.profile }} has fallen to {{ $value | humanizePercentage }}.
          description: The console's overview shows which cause is losing the tokens.

      - alert: WarmprefixUnexplainedBreak
        expr: sum by (profile) (increase(warmprefix_cache_breaks_total{cause="unexplained"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: A request of profile {{ $labels.profile }} changed, and nothing declared why.
          description: This is a bug in warmprefix. The log names the session, and the console shows the bytes.

      - record: profile:warmprefix_failed_turns:increase5m
        expr: sum by (profile) (increase(warmprefix_turns_total{status="failed"}[5m]))

      - record: profile:warmprefix_answered_turns:increase5m
        expr: sum by (profile) (increase(warmprefix_turns_total{status=~"completed|requires_action"}[5m]))

      # The floor of three keeps one client's bad request on a quiet profile from firing it.
      - alert: WarmprefixTurnsFailing
        expr: |
          profile:warmprefix_failed_turns:increase5m
            / (profile:warmprefix_failed_turns:increase5m + profile:warmprefix_answered_turns:increase5m) > 0.05
          and profile:warmprefix_failed_turns:increase5m >= 3
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the turns of profile {{ $labels.profile }} are failing."
          description: The log has each failure's code. After a refresh, its page in the console compares the versions.

      - alert: WarmprefixProfileOutage
        expr: profile:warmprefix_failed_turns:increase5m >= 3 and profile:warmprefix_answered_turns:increase5m == 0
        labels:
          severity: critical
        annotations:
          summary: Every turn of profile {{ $labels.profile }} has failed for five minutes.
          description: Its provider may be down or refusing its key. `warmprefix check --live` tries it.

      # Turns succeed on the fallback, so nothing else shows that the first provider's account is spent.
      - alert: WarmprefixFallingBack
        expr: sum by (profile) (increase(warmprefix_fallbacks_total[15m])) >= 3
        labels:
          severity: warning
        annotations:
          summary: Sessions of profile {{ $labels.profile }} are moving to its fallback.
          description: The log gives each move's reason, such as no_credit or rate_limited.

      # Any client can cause a 4xx status, with a wrong key, a bad request or too many. So the provider's refusals of
      # the profile's account have their own counter.
      - record: profile:warmprefix_failed_relays:increase5m
        expr: |
          sum by (profile) (increase(warmprefix_relay_requests_total{status=~"5.."}[5m]))
            + sum by (profile) (increase(warmprefix_relay_broken_replies_total[5m]))
            + sum by (profile) (increase(warmprefix_relay_account_refusals_total[5m]))

      # A broken reply began with a success, so it is counted as one too.
      - record: profile:warmprefix_answered_relays:increase5m
        expr: |
          sum by (profile) (increase(warmprefix_relay_requests_total{status=~"2.."}[5m]))
            - sum by (profile) (increase(warmprefix_relay_broken_replies_total[5m]))

      - alert: WarmprefixRelayFailing
        expr: |
          profile:warmprefix_failed_relays:increase5m
            / (profile:warmprefix_failed_relays:increase5m + profile:warmprefix_answered_relays:increase5m) > 0.05
          and profile:warmprefix_failed_relays:increase5m >= 3
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the relayed requests of profile {{ $labels.profile }} are failing."
          description: The log has each request's status and tenant.

      - alert: WarmprefixRelayOutage
        expr: profile:warmprefix_failed_relays:increase5m >= 3 and profile:warmprefix_answered_relays:increase5m <= 0
        labels:
          severity: critical
        annotations:
          summary: Every relayed request of profile {{ $labels.profile }} has failed for five minutes.
          description: Its provider may be down or refusing its key. `warmprefix check --live` tries it.

      - alert: WarmprefixReplicaDown
        expr: up{job="warmprefix"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Replica {{ $labels.instance }} does not answer.
          description: Prometheus has not been able to scrape it for two minutes.

      - alert: WarmprefixStoreErrors
        expr: increase(warmprefix_store_errors_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: Replica {{ $labels.instance }} is failing to read or write the database.
          description: Requests that need it are answered with 503. The log has the driver's error.

      # Every replica reports the same count.
      - alert: WarmprefixRolloutStalled
        expr: max by (profile) (warmprefix_rollout_overdue_sessions) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Active sessions of profile {{ $labels.profile }} without a refresh that is due: {{ $value }}."
          description: Refresh again with a deadline, or with mode next_turn.

      # Every replica reads this time from the database, so the alert outlives the one that rolled back.
      - alert: WarmprefixRolledBack
        expr: time() - max by (profile) (warmprefix_last_automatic_rollback_timestamp_seconds) < 3600
        labels:
          severity: warning
        annotations:
          summary: The guard rolled back a new version of profile {{ $labels.profile }}.
          description: The profile's page in the console gives the reason and the figures.
