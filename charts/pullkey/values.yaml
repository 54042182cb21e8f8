# docs/concepts.md explains the words that are used here, and docs/configuration.md the rules for `registries`.

# The registries that opted-in namespaces may pull from. A server may be listed more than once:
# for each namespace, the first entry that matches decides.
registries: []
#  - server: contoso.azurecr.io          # every opted-in namespace, identity "default"
#  - server: partner-ab12cd.azurecr.io
#    identity: partner
#    namespaces: ["shop-*"]              # only these namespaces; or use a namespaceSelector
#    repositories: [shop/api, shop/web]  # a token that can only pull and list these
#    allowPush: false                    # true hands out a token even if it can push
#  - {server: teams.azurecr.io, namespaces: ["sandbox-*"], deny: true}         # these get no credential
#  - {server: teams.azurecr.io, repositories: ["{labels.team}/*", "base/*"]}   # docs/teams.md
#  - {server: teams.azurecr.io, namespaces: [shop], addRepositories: [pay/client]}
#  - {server: docker.io, namespaces: ["shop-*"], identity: hub}

# The identities that registries name (docs/identities.md).
# Each `...Ref` is a key of a Secret in the release's namespace, and may be rotated in place.
identities: {}
#  default: {type: workloadIdentity, tenantId: "...", clientId: "..."}
#  partner: {type: servicePrincipal, credentialsRef: {name: partner, key: sp.json}}
#  legacy:
#    type: servicePrincipal
#    tenantId: "..."
#    clientId: "..."
#    clientSecretRef: {name: legacy, key: password}  # or certificateRef
#  node: {type: managedIdentity, clientId: "..."}
#  teams: {type: namespace, tenantId: "..."}
#  hub: {type: static, username: contoso, passwordRef: {name: hub, key: token}}

# A custom cloud: {registrySuffix, authorityHost, registryAudience}.
# The public, US Government and China clouds need no setting.
cloud: {}

# How often tokens are renewed, from 1s to 24h. A quarter of a token's life is used when that is shorter.
renewEvery: 30m

# The name of the pull Secret in every namespace, up to 100 characters.
# After changing it, run `pullkey cleanup --secret-name OLD`.
secretName: acr-pull

# Which namespaces opt in. null means {matchLabels: {pullkey/inject: enabled}}, and {} means all.
# The label pullkey/inject=disabled always opts out.
namespaceSelector: null

# Also add the Secret to the imagePullSecrets of ServiceAccounts, so that pods inherit it while pullkey is down.
injectServiceAccounts: true

# Take over a docker-config Secret called `secretName` that something else made (docs/migrating.md).
adoptExisting: false

# Delete pods that were created without the Secret and can never pull, so that their owners make
# new ones (docs/reliability.md). This gives pullkey the right to read and delete pods.
repairPods: false

# Keep an ACR image that a namespace is not granted from starting out of the node's cache, by setting
# its pull policy to Always (docs/teams.md).
guardCachedImages: true

# Added to the Secrets that pullkey writes.
secretMetadata:
  labels: {}
  annotations: {}

# Credentials for Argo CD, which every Argo CD project can use (docs/gitops.md).
argocd:
  namespace: argocd
  # Also serve an Application whose repoURL is a registry's host with no path. Some versions of Argo CD
  # then send the token to a chart's dependency on any host whose name starts the same.
  bareHost: false
  # Entries take server, identity, repositories and allowPush.
  registries: []

# If `registries` uses a namespace's label, only users with a special right may set that label (docs/teams.md).
lockLabels:
  # Without the lock, whoever can label a namespace can give it any team's images.
  enabled: true
  # The keys of labels that something else guards, such as capsule.clastix.io/tenant.
  except: []

# pullkey's own image.
image:
  # Required. No image is published: build the Dockerfile, or have `pullkey install` do it.
  repository: ""
  # Defaults to the chart's appVersion. Put it in quotes: YAML reads 0123456 as another number.
  tag: ""
  # sha256:..., which takes precedence over the tag.
  digest: ""
  pullPolicy: IfNotPresent

# For pullkey's own image, as [{name: ...}]. pullkey cannot supply this credential itself.
imagePullSecrets: []

# Every replica answers the API server, and one of them renews the Secrets.
replicaCount: 2

# What happens to a new pod in an opted-in namespace when no replica answers:
# Ignore admits it as it is, and Fail refuses it (docs/reliability.md). Where images are guarded,
# the same goes for a change of a pod's images.
failurePolicy: Ignore

# A MutatingAdmissionPolicy that gives new pods the Secret even while no replica answers.
# auto installs it if the cluster has that API, as Kubernetes 1.36 does. With plain `helm template`, write true.
backstop: auto

# The webhook's serving certificate. pullkey keeps the caBundle current with every source.
tls:
  # builtIn: pullkey makes and rotates its own CA and certificate.
  # certManager: cert-manager issues it.
  # secret: you supply it.
  source: builtIn
  # The life of a builtIn or certManager certificate, in s, m, h or d. It is replaced after two thirds of that time.
  validity: 365d
  # For `secret`: a Secret with tls.crt, tls.key and ca.crt, valid for FULLNAME.NAMESPACE.svc.
  secretName: ""
  # For `certManager`: {name, kind, group} of an issuer that fills in ca.crt. Empty means self-signed.
  issuerRef: {}

# ValidatingAdmissionPolicies that limit what pullkey's own ServiceAccount can do (docs/security.md).
fence:
  # Without the fence, whoever steals pullkey's token can become any ServiceAccount.
  enabled: true
  # Let other webhooks label and annotate a ServiceAccount while pullkey patches it.
  # If none does in your cluster, false makes the fence tighter.
  tolerateAccountMutators: true

# PEM certificates that the Azure and Kubernetes clients trust besides the usual roots.
extraCaBundle: ""

# An HTTP, HTTPS or SOCKS5 proxy for Azure. The instance metadata service is always reached directly.
# If the URL holds a password, set HTTPS_PROXY from a Secret with extraEnv instead.
proxy:
  httpsProxy: ""
  noProxy: ""
  # Reach the API server through the proxy too, whatever noProxy says. Most proxies cannot reach it.
  apiServer: false

# For clusters whose API server cannot reach pod addresses. Each replica then needs its own node,
# and the namespace needs the `privileged` Pod Security level.
hostNetwork: false

# Namespaces that your platform adds to every webhook's list of exclusions, as GKE Autopilot does.
# List them in the same order, or the release will always show as changed.
platformNamespaces: []

# The ports of the pod.
ports:
  # A private GKE cluster reaches only 10250, unless you open another.
  webhook: 9443
  # /healthz, /readyz and /metrics, over plain HTTP.
  admin: 8080

# A NetworkPolicy for pullkey's pods.
networkPolicy:
  enabled: false
  # Peers that may call the webhook. Empty means any: the API server's address differs by cluster.
  # On AKS it is [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}},
  # podSelector: {matchLabels: {app: konnectivity-agent}}}].
  webhookFrom: []
  # Peers that may read the metrics. Empty means any.
  adminFrom: []
  # Egress rules, which must allow DNS, the API server, Entra and the registries. Empty means no limit.
  egress: []

# Needs the Prometheus Operator, or Azure Managed Prometheus.
serviceMonitor:
  enabled: false
  # azmonitoring.coreos.com for Azure Managed Prometheus.
  apiGroup: monitoring.coreos.com
  interval: 30s
  labels: {}

# The alerts in files/alerts.yaml. Needs the Prometheus Operator.
prometheusRule:
  enabled: false
  labels: {}
  # PromQL matchers for this installation's series. Empty means those that the ServiceMonitor gives.
  selector: ""
  # Where your copy of pullkey's docs/ folder is served. Each alert's runbook_url starts with it.
  docsUrl: docs

# files/dashboard.json as a ConfigMap, for Grafana's sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}

# One line an entry, on standard error.
log:
  # text or json.
  format: text
  # error, warn, info, debug or trace.
  level: info

# Sized for 10,000 namespaces, or for 1,000 teams under a prefix (docs/performance.md).
# There is no CPU limit, because throttling would delay the creation of pods.
resources:
  requests:
    cpu: 10m
    memory: 64Mi
  limits:
    memory: 192Mi

# Keeps a replica through the drain of a node.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Empty means a class of the chart's own, above ordinary workloads.
# The system classes are not the default because some clusters ration them by quota.
priorityClassName: ""

# Empty means across nodes and zones, where the cluster allows it. labelSelector may be left out.
topologySpreadConstraints: []
# As in a pod's spec.
nodeSelector:
  kubernetes.io/os: linux
# As in a pod's spec.
tolerations: []
# As in a pod's spec.
affinity: {}
# As in a pod's spec.
dnsConfig: {}
# More variables for the container.
extraEnv: []
# Added to the pods.
podLabels: {}
# Added to the pods.
podAnnotations: {}
# Added to every object of the chart.
commonLabels: {}

# pullkey's own ServiceAccount.
serviceAccount:
  annotations: {}

# With securityContext, this meets the `restricted` Pod Security level. The image names its own
# user, since OpenShift refuses a runAsUser that it did not assign. Any user works.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

# Of the container.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Replaces the name that the objects take from the release. Each alias in a parent chart needs its own.
fullnameOverride: ""
