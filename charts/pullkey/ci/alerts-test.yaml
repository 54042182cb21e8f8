# promtool test rules charts/pullkey/ci/alerts-test.yaml
rule_files: [../files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one replica down is quiet, and both down fires
    interval: 1m
    input_series:
      - series: up{job="pullkey",pod="a"}
        values: 0x30
      - series: up{job="pullkey",pod="b"}
        values: 1x10 0x20
    alert_rule_test:
      - {alertname: PullkeyDown, eval_time: 10m, exp_alerts: []}
      - alertname: PullkeyDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No pullkey replica is up, so Secrets are not renewed and pods are not patched.
              runbook_url: docs/troubleshooting.md#pullkeydown

  - name: one failed self-test is quiet, and a run of them fires
    interval: 1m
    input_series:
      - series: pullkey_self_test_success{job="pullkey",pod="a"}
        values: 1 0 1x8 0x20
      - series: pullkey_self_test_success{job="pullkey",pod="b"}
        values: 1x30
    alert_rule_test:
      - {alertname: PullkeyWebhookUnreachable, eval_time: 7m, exp_alerts: []}
      - alertname: PullkeyWebhookUnreachable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: pullkey}
            exp_annotations:
              summary: The API server does not reach pullkey's webhook, so pods are not patched.
              runbook_url: docs/troubleshooting.md#pullkeywebhookunreachable

  - name: a handover is quiet, and no leader fires
    interval: 1m
    input_series:
      - series: pullkey_leader{job="pullkey",pod="a"}
        values: 1 0x30
      - series: pullkey_leader{job="pullkey",pod="b"}
        values: 0 0 1x8 0x20
    alert_rule_test:
      - {alertname: PullkeyNoLeader, eval_time: 10m, exp_alerts: []}
      - alertname: PullkeyNoLeader
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: pullkey}
            exp_annotations:
              summary: No pullkey replica holds the Lease, so Secrets are not renewed.
              runbook_url: docs/troubleshooting.md#pullkeynoleader

  - name: twenty minutes left is quiet, and ten fires
    interval: 1m
    input_series:
      - series: pullkey_earliest_secret_expiry_seconds{job="pullkey",pod="a"}
        values: 1800-60x30
    alert_rule_test:
      - {alertname: PullkeySecretExpiring, eval_time: 10m, exp_alerts: []}
      - alertname: PullkeySecretExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: pullkey}
            exp_annotations:
              summary: A pull Secret has expired, or will within 15 minutes.
              runbook_url: docs/troubleshooting.md#pullkeysecretexpiring

  - name: a new namespace is quiet, and stale Secrets fire, counted once
    interval: 1m
    input_series:
      - series: pullkey_secrets{job="pullkey",pod="a",state="fresh"}
        values: 9x40
      - series: pullkey_secrets{job="pullkey",pod="a",state="missing"}
        values: 1 0x40
      - series: pullkey_secrets{job="pullkey",pod="a",state="stale"}
        values: 0x10 3x30
      - series: pullkey_secrets{job="pullkey",pod="b",state="stale"}
        values: 0x10 3x30
    alert_rule_test:
      - {alertname: PullkeySecretsStale, eval_time: 15m, exp_alerts: []}
      - alertname: PullkeySecretsStale
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: pullkey, state: stale}
            exp_annotations:
              summary: "Pull Secrets are stale: 3."
              runbook_url: docs/troubleshooting.md#pullkeysecretsstale

  - name: a Secret that stays blocked fires
    interval: 1m
    input_series:
      - series: pullkey_secrets{job="pullkey",pod="a",state="fresh"}
        values: 9x40
      - series: pullkey_secrets{job="pullkey",pod="a",state="blocked"}
        values: 0x10 2x30
    alert_rule_test:
      - {alertname: PullkeySecretsBlocked, eval_time: 20m, exp_alerts: []}
      - alertname: PullkeySecretsBlocked
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: pullkey}
            exp_annotations:
              summary: "Pull Secrets cannot be written: 2."
              runbook_url: docs/troubleshooting.md#pullkeysecretsblocked

  - name: a burst of failures is quiet, and steady ones fire for that registry alone
    interval: 1m
    input_series:
      - series: pullkey_token_requests_total{job="pullkey",pod="a",registry="a.azurecr.io",result="ok"}
        values: 0+1x60
      - series: pullkey_token_requests_total{job="pullkey",pod="a",registry="a.azurecr.io",result="throttled"}
        values: 0 3 5x60
      - series: pullkey_token_requests_total{job="pullkey",pod="a",registry="b.azurecr.io",result="refused"}
        values: 0x20 1+1x40
    alert_rule_test:
      - {alertname: PullkeyTokenRequestsFailing, eval_time: 17m, exp_alerts: []}
      - alertname: PullkeyTokenRequestsFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, job: pullkey, registry: b.azurecr.io}
            exp_annotations:
              summary: pullkey keeps failing to get a token for b.azurecr.io.
              runbook_url: docs/troubleshooting.md#pullkeytokenrequestsfailing

  - name: deliberate skips are quiet, and failures fire
    interval: 1m
    input_series:
      - series: pullkey_admissions_total{job="pullkey",pod="a",reason="opted_out"}
        values: 0+9x40
      - series: pullkey_admissions_total{job="pullkey",pod="a",reason="lookup_failed"}
        values: 0x15 1+1x25
      - series: pullkey_rejected_requests_total{job="pullkey",pod="a",reason="overloaded"}
        values: 0x15 1+1x25
    alert_rule_test:
      - {alertname: PullkeyReviewsFailing, eval_time: 15m, exp_alerts: []}
      - alertname: PullkeyReviewsFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: pullkey, reason: lookup_failed}
            exp_annotations:
              summary: pullkey keeps failing to judge reviews (lookup_failed), so pods may go unpatched.
              runbook_url: docs/troubleshooting.md#pullkeyreviewsfailing
          - exp_labels: {severity: warning, job: pullkey, reason: overloaded}
            exp_annotations:
              summary: pullkey keeps failing to judge reviews (overloaded), so pods may go unpatched.
              runbook_url: docs/troubleshooting.md#pullkeyreviewsfailing

  - name: quick answers are quiet, and slow ones fire
    interval: 1m
    input_series:
      - series: pullkey_admission_duration_seconds_bucket{job="pullkey",pod="a",kind="pod",le="1"}
        values: 0+10x20 200x30
      - series: pullkey_admission_duration_seconds_bucket{job="pullkey",pod="a",kind="pod",le="2.5"}
        values: 0+10x50
      - series: pullkey_admission_duration_seconds_bucket{job="pullkey",pod="a",kind="pod",le="+Inf"}
        values: 0+10x50
    alert_rule_test:
      - {alertname: PullkeyAdmissionSlow, eval_time: 20m, exp_alerts: []}
      - alertname: PullkeyAdmissionSlow
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, job: pullkey}
            exp_annotations:
              summary: pullkey takes over a second to admit some pods.
              runbook_url: docs/troubleshooting.md#pullkeyadmissionslow

  - name: a replica with no certificate yet is quiet, and the last week fires
    interval: 1m
    input_series:
      - series: pullkey_certificate_expiry_timestamp_seconds{job="pullkey",pod="a"}
        values: 0x50
      - series: pullkey_certificate_expiry_timestamp_seconds{job="pullkey",pod="b"}
        values: 606000x50
    alert_rule_test:
      - {alertname: PullkeyCertificateExpiring, eval_time: 20m, exp_alerts: []}
      - alertname: PullkeyCertificateExpiring
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, job: pullkey}
            exp_annotations:
              summary: pullkey's serving certificate expires within seven days.
              runbook_url: docs/troubleshooting.md#pullkeycertificateexpiring

  - name: a refused identity fires at once, whichever replica sees it
    interval: 1m
    input_series:
      - series: pullkey_identity_failing{job="pullkey",pod="a",identity="partner",registry="a.azurecr.io"}
        values: 0x10 1x10
      - series: pullkey_identity_failing{job="pullkey",pod="b",identity="partner",registry="a.azurecr.io"}
        values: 0x20
    alert_rule_test:
      - {alertname: PullkeyIdentityFailing, eval_time: 10m, exp_alerts: []}
      - alertname: PullkeyIdentityFailing
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, job: pullkey, identity: partner, registry: a.azurecr.io}
            exp_annotations:
              summary: Identity partner no longer works for a.azurecr.io, so its Secrets will expire.
              runbook_url: docs/troubleshooting.md#pullkeyidentityfailing

  - name: a team's typo and a pod that recovers are quiet, and one that stays without the reference fires
    interval: 1m
    input_series:
      - series: pullkey_stuck_pods{job="pullkey",pod="a",cause="notFound"}
        values: 5x30
      - series: pullkey_stuck_pods{job="pullkey",pod="a",cause="notCovered"}
        values: 1x5 stale
      - series: pullkey_stuck_pods{job="pullkey",pod="a",cause="noReference"}
        values: 2x30
    alert_rule_test:
      - {alertname: PullkeyPodsStuck, eval_time: 9m, exp_alerts: []}
      - alertname: PullkeyPodsStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: pullkey, cause: noReference}
            exp_annotations:
              summary: "Pods cannot pull for a cause of pullkey's (noReference): 2."
              runbook_url: docs/troubleshooting.md#pullkeypodsstuck
