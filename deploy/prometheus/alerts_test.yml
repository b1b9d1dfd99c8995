# promtool test rules deploy/prometheus/alerts_test.yml

rule_files:
  - alerts.yml

evaluation_interval: 1m

tests:
  - name: misses that warmings meet lower the hit rate too
    interval: 1m
    input_series:
      - series: warmprefix_tokens_total{profile="warmed", model="a", purpose="turn", kind="input"}
        values: 0+10000x300
      - series: warmprefix_tokens_total{profile="warmed", model="a", purpose="turn", kind="cached"}
        values: 0+9000x300
      - series: warmprefix_tokens_total{profile="warmed", model="a", purpose="warm", kind="input"}
        values: 0x180 8000+8000x119
      - series: warmprefix_tokens_total{profile="warmed", model="a", purpose="warm", kind="cached"}
        values: 0x300
    alert_rule_test:
      - alertname: WarmprefixHitRateFalling
        eval_time: 240m
        exp_alerts:
          - exp_labels: {profile: warmed, severity: warning}
            exp_annotations:
              summary: The hit rate of profile warmed has fallen to 50%.
              description: The console's overview shows which cause is losing the tokens.

  - name: only a busy profile whose hit rate falls and stays down fires
    interval: 1m
    input_series:
      # 90% for three hours, then 40%.
      - series: warmprefix_tokens_total{profile="falling", model="a", purpose="turn", kind="input"}
        values: 0+10000x300
      - series: warmprefix_tokens_total{profile="falling", model="a", purpose="turn", kind="cached"}
        values: 0+9000x180 1624000+4000x119
      # Always 40%.
      - series: warmprefix_tokens_total{profile="low", model="a", purpose="turn", kind="input"}
        values: 0+10000x300
      - series: warmprefix_tokens_total{profile="low", model="a", purpose="turn", kind="cached"}
        values: 0+4000x300
      # The same fall on little traffic.
      - series: warmprefix_tokens_total{profile="quiet", model="a", purpose="turn", kind="input"}
        values: 0+100x300
      - series: warmprefix_tokens_total{profile="quiet", model="a", purpose="turn", kind="cached"}
        values: 0+90x180 16240+40x119
      # A refresh: ten minutes of misses.
      - series: warmprefix_tokens_total{profile="refreshed", model="a", purpose="turn", kind="input"}
        values: 0+10000x300
      - series: warmprefix_tokens_total{profile="refreshed", model="a", purpose="turn", kind="cached"}
        values: 0+9000x180 1620000x9 1629000+9000x109
      # Traffic begins on a second model, which does not report cached tokens.
      - series: warmprefix_tokens_total{profile="silent", model="a", purpose="turn", kind="input"}
        values: 0+10000x300
      - series: warmprefix_tokens_total{profile="silent", model="a", purpose="turn", kind="cached"}
        values: 0+9000x300
      - series: warmprefix_tokens_total{profile="silent", model="b", purpose="turn", kind="input"}
        values: 0x180 50000+50000x119
    alert_rule_test:
      - alertname: WarmprefixHitRateFalling
        eval_time: 210m
      - alertname: WarmprefixHitRateFalling
        eval_time: 225m
        exp_alerts: &falling
          - exp_labels: {profile: falling, severity: warning}
            exp_annotations:
              summary: The hit rate of profile falling has fallen to 40%.
              description: The console's overview shows which cause is losing the tokens.
      - alertname: WarmprefixHitRateFalling
        eval_time: 290m
        exp_alerts: *falling

  - name: one unexplained break fires, and other causes do not
    interval: 1m
    input_series:
      - series: warmprefix_cache_breaks_total{profile="web", cause="unexplained"}
        values: 0x9 1x30
      - series: warmprefix_cache_breaks_total{profile="web", cause="cache_expired"}
        values: 0+5x40
    alert_rule_test:
      - alertname: WarmprefixUnexplainedBreak
        eval_time: 9m
      - alertname: WarmprefixUnexplainedBreak
        eval_time: 10m
        exp_alerts:
          - exp_labels: {profile: web, severity: warning}
            exp_annotations:
              summary: A request of profile web changed, and nothing declared why.
              description: This is a bug in warmprefix. The log names the session, and the console shows the bytes.
      - alertname: WarmprefixUnexplainedBreak
        eval_time: 30m

  - name: failing turns warn, an outage is critical, and a rare failure or an idle profile is neither
    interval: 1m
    input_series:
      - series: warmprefix_turns_total{profile="flaky", status="failed"}
        values: 0+2x30
      - series: warmprefix_turns_total{profile="flaky", status="requires_action"}
        values: 0+8x30
      - series: warmprefix_turns_total{profile="down", status="failed"}
        values: 0x10 5+5x19
      - series: warmprefix_turns_total{profile="down", status="completed"}
        values: 0+5x10 50x19
      - series: warmprefix_turns_total{profile="busy", status="failed"}
        values: 0+1x30
      - series: warmprefix_turns_total{profile="busy", status="completed"}
        values: 0+100x30
      - series: warmprefix_turns_total{profile="quiet", status="failed"}
        values: 0x15 1x14
      - series: warmprefix_turns_total{profile="quiet", status="completed"}
        values: 0x30
    alert_rule_test:
      - alertname: WarmprefixTurnsFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {profile: flaky, severity: warning}
            exp_annotations:
              summary: 20% of the turns of profile flaky are failing.
              description: The log has each failure's code. After a refresh, its page in the console compares the versions.
      - alertname: WarmprefixProfileOutage
        eval_time: 12m
      - alertname: WarmprefixProfileOutage
        eval_time: 17m
        exp_alerts:
          - exp_labels: {profile: down, severity: critical}
            exp_annotations:
              summary: Every turn of profile down has failed for five minutes.
              description: Its provider may be down or refusing its key. `warmprefix check --live` tries it.

  - name: the relay's failures warn, its outage is critical even after a 200, and a client's own mistakes are neither
    interval: 1m
    input_series:
      - series: warmprefix_relay_requests_total{profile="flaky", status="200"}
        values: 0+8x30
      - series: warmprefix_relay_requests_total{profile="flaky", status="502"}
        values: 0x30
      - series: warmprefix_relay_requests_total{profile="flaky", status="429"}
        values: 0+1x30
      - series: warmprefix_relay_requests_total{profile="flaky", status="529"}
        values: 0+1x30
      - series: warmprefix_relay_broken_replies_total{profile="flaky"}
        values: 0x30
      - series: warmprefix_relay_account_refusals_total{profile="flaky"}
        values: 0+1x30
      - series: warmprefix_relay_requests_total{profile="down", status="200"}
        values: 0+5x10 50x19
      - series: warmprefix_relay_requests_total{profile="down", status="502"}
        values: 0x10 5+5x19
      - series: warmprefix_relay_broken_replies_total{profile="down"}
        values: 0x30
      - series: warmprefix_relay_account_refusals_total{profile="down"}
        values: 0x30
      - series: warmprefix_relay_requests_total{profile="cut", status="200"}
        values: 0+5x30
      - series: warmprefix_relay_requests_total{profile="cut", status="502"}
        values: 0x30
      - series: warmprefix_relay_broken_replies_total{profile="cut"}
        values: 0x10 5+5x19
      - series: warmprefix_relay_account_refusals_total{profile="cut"}
        values: 0x30
      - series: warmprefix_relay_requests_total{profile="revoked", status="200"}
        values: 0+5x10 50x19
      - series: warmprefix_relay_requests_total{profile="revoked", status="502"}
        values: 0x30
      - series: warmprefix_relay_broken_replies_total{profile="revoked"}
        values: 0x30
      - series: warmprefix_relay_account_refusals_total{profile="revoked"}
        values: 0x10 5+5x19
      - series: warmprefix_relay_requests_total{profile="mistaken", status="200"}
        values: 0x30
      - series: warmprefix_relay_requests_total{profile="mistaken", status="502"}
        values: 0x30
      - series: warmprefix_relay_requests_total{profile="mistaken", status="401"}
        values: 0+9x30
      - series: warmprefix_relay_requests_total{profile="mistaken", status="429"}
        values: 0+9x30
      - series: warmprefix_relay_broken_replies_total{profile="mistaken"}
        values: 0x30
      - series: warmprefix_relay_account_refusals_total{profile="mistaken"}
        values: 0x30
      - series: warmprefix_relay_requests_total{profile="busy", status="200"}
        values: 0+100x30
      - series: warmprefix_relay_requests_total{profile="busy", status="502"}
        values: 0+1x30
      - series: warmprefix_relay_broken_replies_total{profile="busy"}
        values: 0x30
      - series: warmprefix_relay_account_refusals_total{profile="busy"}
        values: 0x30
    alert_rule_test:
      - alertname: WarmprefixRelayFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {profile: flaky, severity: warning}
            exp_annotations:
              summary: 20% of the relayed requests of profile flaky are failing.
              description: The log has each request's status and tenant.
      - alertname: WarmprefixRelayOutage
        eval_time: 12m
      - alertname: WarmprefixRelayOutage
        eval_time: 17m
        exp_alerts:
          - exp_labels: {profile: down, severity: critical}
            exp_annotations:
              summary: Every relayed request of profile down has failed for five minutes.
              description: Its provider may be down or refusing its key. `warmprefix check --live` tries it.
          - exp_labels: {profile: cut, severity: critical}
            exp_annotations:
              summary: Every relayed request of profile cut has failed for five minutes.
              description: Its provider may be down or refusing its key. `warmprefix check --live` tries it.
          - exp_labels: {profile: revoked, severity: critical}
            exp_annotations:
              summary: Every relayed request of profile revoked has failed for five minutes.
              description: Its provider may be down or refusing its key. `warmprefix check --live` tries it.

  - name: several moves to the fallback fire, and one does not
    interval: 1m
    input_series:
      - series: warmprefix_fallbacks_total{profile="spent"}
        values: 0x10 1+1x9
      - series: warmprefix_fallbacks_total{profile="unlucky"}
        values: 0x10 1x9
    alert_rule_test:
      - alertname: WarmprefixFallingBack
        eval_time: 16m
        exp_alerts:
          - exp_labels: {profile: spent, severity: warning}
            exp_annotations:
              summary: Sessions of profile spent are moving to its fallback.
              description: The log gives each move's reason, such as no_credit or rate_limited.

  - name: a replica that stays down fires, and a restart does not
    interval: 1m
    input_series:
      - series: up{job="warmprefix", instance="dead"}
        values: 1x4 0x10
      - series: up{job="warmprefix", instance="restarted"}
        values: 1x6 0 1x7
    alert_rule_test:
      - alertname: WarmprefixReplicaDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: warmprefix, instance: dead, severity: critical}
            exp_annotations:
              summary: Replica dead does not answer.
              description: Prometheus has not been able to scrape it for two minutes.

  - name: new store errors fire, and a restart that resets the count does not
    interval: 1m
    input_series:
      - series: warmprefix_store_errors_total{instance="failing"}
        values: 0x9 2x20
      - series: warmprefix_store_errors_total{instance="restarted"}
        values: 7x9 0x20
    alert_rule_test:
      - alertname: WarmprefixStoreErrors
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: failing, severity: critical}
            exp_annotations:
              summary: Replica failing is failing to read or write the database.
              description: Requests that need it are answered with 503. The log has the driver's error.
      - alertname: WarmprefixStoreErrors
        eval_time: 20m

  - name: a stalled rollout fires once for all replicas, and a passing delay does not
    interval: 1m
    input_series:
      - series: warmprefix_rollout_overdue_sessions{profile="web", instance="one"}
        values: 0x4 3x30
      - series: warmprefix_rollout_overdue_sessions{profile="web", instance="two"}
        values: 0x4 3x30
      - series: warmprefix_rollout_overdue_sessions{profile="brief", instance="one"}
        values: 0x14 2x8 0x10
    alert_rule_test:
      - alertname: WarmprefixRolloutStalled
        eval_time: 19m
      - alertname: WarmprefixRolloutStalled
        eval_time: 21m
        exp_alerts:
          - exp_labels: {profile: web, severity: warning}
            exp_annotations:
              summary: "Active sessions of profile web without a refresh that is due: 3."
              description: Refresh again with a deadline, or with mode next_turn.

  - name: an automatic rollback fires once for an hour, even if it is the first or its replica is gone
    interval: 1m
    input_series:
      # In minute 70, and the replica that did it is never scraped again.
      - series: warmprefix_last_automatic_rollback_timestamp_seconds{profile="web", instance="one"}
        values: 0x69 stale
      - series: warmprefix_last_automatic_rollback_timestamp_seconds{profile="web", instance="two"}
        values: 0x69 4200x70
      # A replica whose very first scrape comes after the rollback.
      - series: warmprefix_last_automatic_rollback_timestamp_seconds{profile="web", instance="three"}
        values: _x80 4200x60
      - series: warmprefix_last_automatic_rollback_timestamp_seconds{profile="calm", instance="two"}
        values: 0x140
    alert_rule_test:
      - alertname: WarmprefixRolledBack
        eval_time: 69m
      - alertname: WarmprefixRolledBack
        eval_time: 70m
        exp_alerts: &rolled_back
          - exp_labels: {profile: web, severity: warning}
            exp_annotations:
              summary: The guard rolled back a new version of profile web.
              description: The profile's page in the console gives the reason and the figures.
      - alertname: WarmprefixRolledBack
        eval_time: 129m
        exp_alerts: *rolled_back
      - alertname: WarmprefixRolledBack
        eval_time: 131m
