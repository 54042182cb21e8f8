# pullkey's alerts, as a Prometheus rules file. The chart's PrometheusRule is made from it.
groups:
  - name: pullkey
    rules:
      - alert: PullkeyDown
        expr: absent(up{job="pullkey"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No pullkey replica is up, so Secrets are not renewed and pods are not patched.
          runbook_url: docs/troubleshooting.md#pullkeydown
      - alert: PullkeyWebhookUnreachable
        expr: min by (job, namespace) (pullkey_self_test_success{job="pullkey"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The API server does not reach pullkey's webhook, so pods are not patched.
          runbook_url: docs/troubleshooting.md#pullkeywebhookunreachable
      - alert: PullkeyNoLeader
        expr: max by (job, namespace) (pullkey_leader{job="pullkey"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No pullkey replica holds the Lease, so Secrets are not renewed.
          runbook_url: docs/troubleshooting.md#pullkeynoleader
      # A one-hour token that is renewed on time always has over 40 minutes left.
      - alert: PullkeySecretExpiring
        expr: min by (job, namespace) (pullkey_earliest_secret_expiry_seconds{job="pullkey"}) < 15 * 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A pull Secret has expired, or will within 15 minutes.
          runbook_url: docs/troubleshooting.md#pullkeysecretexpiring
      # Every replica counts every Secret, hence max and not sum.
      - alert: PullkeySecretsStale
        expr: max by (job, namespace, state) (pullkey_secrets{job="pullkey",state=~"stale|missing"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Pull Secrets are {{ $labels.state }}: {{ $value }}."
          runbook_url: docs/troubleshooting.md#pullkeysecretsstale
      - alert: PullkeySecretsBlocked
        expr: max by (job, namespace) (pullkey_secrets{job="pullkey",state="blocked"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pull Secrets cannot be written: {{ $value }}."
          runbook_url: docs/troubleshooting.md#pullkeysecretsblocked
      # The other causes are for the pod's own team to mend.
      - alert: PullkeyPodsStuck
        expr: max by (job, namespace, cause) (pullkey_stuck_pods{job="pullkey",cause=~"noReference|notCovered|noToken|expired|tokenRefused"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Pods cannot pull for a cause of pullkey's ({{ $labels.cause }}): {{ $value }}."
          runbook_url: docs/troubleshooting.md#pullkeypodsstuck
      - alert: PullkeyIdentityFailing
        expr: max by (job, namespace, identity, registry) (pullkey_identity_failing{job="pullkey"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Identity {{ $labels.identity }} no longer works for {{ $labels.registry }}, so its Secrets will expire.
          runbook_url: docs/troubleshooting.md#pullkeyidentityfailing
      # `for` is longer than the window, so one short burst of failures does not fire.
      - alert: PullkeyTokenRequestsFailing
        expr: sum by (job, namespace, registry) (rate(pullkey_token_requests_total{job="pullkey",result!="ok"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: pullkey keeps failing to get a token for {{ $labels.registry }}.
          runbook_url: docs/troubleshooting.md#pullkeytokenrequestsfailing
      - alert: PullkeyReviewsFailing
        expr: >-
          sum by (job, namespace, reason) (rate(pullkey_rejected_requests_total{job="pullkey"}[5m])) > 0
          or sum by (job, namespace, reason) (rate(pullkey_admissions_total{job="pullkey",reason=~"lookup_failed|malformed"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: pullkey keeps failing to judge reviews ({{ $labels.reason }}), so pods may go unpatched.
          runbook_url: docs/troubleshooting.md#pullkeyreviewsfailing
      - alert: PullkeyAdmissionSlow
        expr: >-
          histogram_quantile(0.99, sum by (job, namespace, le)
          (rate(pullkey_admission_duration_seconds_bucket{job="pullkey",kind="pod"}[5m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: pullkey takes over a second to admit some pods.
          runbook_url: docs/troubleshooting.md#pullkeyadmissionslow
      # The gauge is 0 until a certificate is loaded.
      - alert: PullkeyCertificateExpiring
        expr: min by (job, namespace) (pullkey_certificate_expiry_timestamp_seconds{job="pullkey"} > 0) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: pullkey's serving certificate expires within seven days.
          runbook_url: docs/troubleshooting.md#pullkeycertificateexpiring
