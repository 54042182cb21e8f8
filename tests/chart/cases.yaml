# Values on top of ci/minimal-values.yaml. Helm and the binary must both take each of `accepted`, and both refuse each
# of `refused`, in words that include `helm` and `binary`.
accepted:
  - registries: [{server: " https://Contoso.azurecr.io:443/"}]
  - registries: [{server: contoso.westeurope.geo.azurecr.io}, {server: data.azurecr.io}, {server: a.data.azurecr.io}]
  - registries: [{server: contoso.azurecr.io, repositories: [" shop/api", a_b.c-d, my.azurecr.tools/api]}]
  - registries: [{server: contoso.azurecr.io, namespaces: ["*-?", a]}, {server: contoso.azurecr.io, namespaceSelector: {}}]
  - registries:
      - {server: a.azurecr.io, addRepositories: ["base/*"]}
      - {server: a.azurecr.io, namespaces: ["sandbox-*"], deny: true}
      - {server: a.azurecr.io, deny: false, repositories: ["{labels.example.com/Team}/*", "env-{namespace}/app", a..b]}
      - {server: a.azurecr.io, namespaces: [shop], addRepositories: [pay/client]}
    argocd: {registries: [{server: a.azurecr.io, repositories: ["charts/*"]}]}
  - identities: &hub {hub: {type: static, username: me, passwordRef: {name: hub, key: token}}}
    registries:
      - {server: docker.io, namespaces: [a], deny: true}
      - {server: docker.io, identity: hub, namespaces: ["*"]}
      - {server: "registry:5000", identity: hub, namespaceSelector: {matchLabels: {a: b}}}
  - identities: *hub
    registries:
      - {server: "https://index.docker.io/v1/", identity: hub, namespaces: ["*"]}
      - {server: registry-1.docker.io, identity: hub, namespaces: ["*"]}
      - {server: "https://nexus.example:443/v2/", identity: hub, namespaces: [a]}
  - registries: [{server: a.acr.example}]
    cloud: {registrySuffix: .ACR.example, authorityHost: login.example}
  - identities: {default: {tenantId: Contoso.onmicrosoft.com, clientId: " AAAAAAAA-2222-2222-2222-222222222222"}}
  - identities: {default: {authorityHost: "https://login.example:8443/"}}
  - identities: {other: {type: managedIdentity, resourceId: /Subscriptions/s/x, endpoint: "http://127.0.0.1:2579/"}}
  - renewEvery: 1s
  - renewEvery: 24h
  - renewEvery: 1day
  - renewEvery: 1h 30min
  - renewEvery: 1.5h
  - renewEvery: 1000ms
  - tls: {validity: 30s}
  - tls: {validity: 3653d}
  - proxy: {apiServer: true, httpsProxy: "http://proxy.example:3128"}
  - proxy: {apiServer: true, httpsProxy: "proxy.example:3128"}
  - proxy: {apiServer: true, httpsProxy: "socks5://proxy.example:1080"}
  - secretMetadata: {annotations: {example.com/note: any text at all}}

refused:
  - {values: {registries: [{server: docker.io, identity: hbu, namespaces: [a]}]}, helm: '"hbu"', binary: '"hbu"'}
  - values: {identities: *hub, registries: [{server: docker.io, deny: true}, {server: index.docker.io, identity: hub, namespaces: ["*"]}]}
    helm: can never match
    binary: an earlier entry decides docker.io
  - {values: {registries: []}, helm: registries is empty, binary: none is configured}
  - {values: {registries: [{server: contoso.azurecr.io.example}]}, helm: or set cloud, binary: not an ACR login server}
  - {values: {registries: [{server: contoso.azurecr.io/shop}]}, helm: not a login server, binary: has a path}
  - {values: {registries: [{server: "contoso.azurecr.io:5000"}]}, helm: not a login server, binary: has a port}
  - {values: {registries: [{server: demo.privatelink.azurecr.io}]}, helm: write demo.azurecr.io, binary: write demo.azurecr.io}
  - {values: {registries: [{server: contoso.eastus.data.azurecr.io}]}, helm: data endpoint, binary: data endpoint}
  - values: {argocd: {registries: [{server: contoso.eastus.data.azurecr.io}]}}
    helm: data endpoint
    binary: data endpoint
  - values: {registries: [{server: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa.azurecr.io}]}
    helm: not a login server
    binary: not a host name
  - values: {registries: [{server: contoso.azurecr.io, identity: nobody}]}
    helm: '"nobody", which is not defined'
    binary: no identity named
  - {values: {registries: [{server: a.azurecr.io, repositories: ["shop*"]}]}, helm: such as shop/*, binary: such as shop/*}
  - {values: {registries: [{server: a.azurecr.io, repositories: ["*/api"]}]}, helm: such as shop/*, binary: such as shop/*}
  - {values: {registries: [{server: a.azurecr.io, repositories: ["*"]}]}, helm: the whole registry, binary: the whole registry}
  - {values: {registries: [{server: a.azurecr.io, addRepositories: ["shop/**"]}]}, helm: such as shop/*, binary: such as shop/*}
  - {values: {registries: [{server: a.azurecr.io, repositories: ["{label.team}/*"]}]}, helm: unknown variable, binary: unknown variable}
  - {values: {registries: [{server: a.azurecr.io, repositories: ["{labels.}"]}]}, helm: unknown variable, binary: unknown variable}
  - {values: {registries: [{server: a.azurecr.io, repositories: ["{namespace/*"]}]}, helm: unknown variable, binary: not closed}
  - {values: {registries: [{server: a.azurecr.io, repositories: ["a..b/*"]}]}, helm: such as shop/api, binary: such as shop/api}
  - {values: {registries: [{server: a.azurecr.io, repositories: ["a.azurecr.io/*"]}]}, helm: no registry, binary: starts with a registry}
  - {values: {registries: [{server: a.azurecr.io, deny: true, repositories: [a]}]}, helm: cannot stand beside, binary: cannot stand beside}
  - {values: {registries: [{server: a.azurecr.io, deny: true, addRepositories: [a]}]}, helm: cannot stand beside, binary: cannot stand beside}
  - {values: {registries: [{server: a.azurecr.io, deny: null}]}, helm: deny, binary: is empty}
  - {values: {registries: [{server: a.azurecr.io, addRepositories: [a], identity: default}]}, helm: cannot stand beside, binary: cannot stand beside}
  - values: {registries: [{server: a.azurecr.io, deny: true}, {server: a.azurecr.io}]}
    helm: registries[1] can never match
    binary: never be used
  - {values: {registries: [{server: ghcr.io, addRepositories: [a]}]}, helm: a static identity, binary: a static identity}
  - {values: {registries: [{server: "ghcr.io:65536", deny: true}]}, helm: not a login server, binary: not a host name}
  - values: {identities: *hub, registries: [{server: ghcr.io, identity: hub, namespaces: [a], repositories: [a]}]}
    helm: no effect on a static identity
    binary: no effect on a static identity
  - {values: {identities: *hub, registries: [{server: ghcr.io, identity: hub}]}, helm: name the namespaces, binary: name the namespaces}
  - values: {identities: *hub, argocd: {registries: [{server: a.azurecr.io, identity: hub}]}}
    helm: every Argo CD project
    binary: cannot serve Argo CD
  - values: {argocd: {registries: [{server: a.azurecr.io, repositories: ["{namespace}/*"]}]}}
    helm: every Argo CD project
    binary: every project
  - {values: {identities: {hub: {type: static, username: me}}}, helm: passwordRef is required, binary: is missing}
  - {values: {identities: {hub: {type: static, username: "a:b", passwordRef: {name: a, key: b}}}}, helm: has a colon, binary: has a colon}
  - {values: {registries: [{server: a.azurecr.io, repositories: ["shop/api:1"]}]}, helm: no registry or tag, binary: no tag}
  - {values: {registries: [{server: a.azurecr.io, repositories: [shop/]}]}, helm: such as shop/api, binary: such as shop/api}
  - {values: {registries: [{server: a.azurecr.io, repositories: [shop api]}]}, helm: such as shop/api, binary: such as shop/api}
  - {values: {registries: [{server: a.azurecr.io, repositories: [a.azurecr.io/api]}]}, helm: no registry, binary: starts with a registry}
  - values: {registries: [{server: a.azurecr.io, repositories: [a], allowPush: true}]}
    helm: both repositories and allowPush
    binary: remove one
  - {values: {registries: [{server: a.azurecr.io, namespaces: [shop-]}]}, helm: can match no namespace, binary: can match no namespace}
  - {values: {registries: [{server: a.azurecr.io, namespaceSelector: null}]}, helm: is empty, binary: is empty}
  - values: {registries: [{server: a.azurecr.io, namespaces: [a], namespaceSelector: {}}]}
    helm: both namespaces and namespaceSelector
    binary: cannot be combined
  - values: {registries: [{server: "https://A.azurecr.io/"}, {server: a.azurecr.io, namespaces: [a]}]}
    helm: registries[1] can never match
    binary: never be used
  - values: {registries: [{server: a.azurecr.io, namespaces: [a, "**"]}, {server: a.azurecr.io}]}
    helm: registries[1] can never match
    binary: never be used
  - {values: {identities: {default: {clientId: my-identity}}}, helm: clientId is not a GUID, binary: is not a GUID}
  - {values: {identities: {default: {tenantId: contoso}}}, helm: tenantId is neither, binary: is neither}
  - {values: {identities: {default: {authorityHost: "http://login.example"}}}, helm: an HTTPS address, binary: an HTTPS address}
  - {values: {identities: {default: {authorityHost: login.example/common}}}, helm: an HTTPS address, binary: an HTTPS address}
  - {values: {identities: {other: {type: namespace}}}, helm: identities.other.tenantId is required, binary: is missing}
  - {values: {identities: {other: {type: servicePrincipal}}}, helm: needs exactly one of, binary: is missing}
  - values: {identities: {other: {type: servicePrincipal, credentialsRef: {name: azure, key: sp.json}, clientId: a}}}
    helm: both credentialsRef and clientId
    binary: has no use
  - {values: {identities: {other: {type: managedIdentity, tenantId: a}}}, helm: does not apply to type, binary: has no use}
  - {values: {identities: {other: {type: managedIdentity, objectId: b}}}, helm: objectId is not a GUID, binary: is not a GUID}
  - {values: {identities: {other: {type: managedIdentity, resourceId: b}}}, helm: /subscriptions/, binary: /subscriptions/}
  - {values: {identities: {other: {type: managedIdentity, endpoint: "127.0.0.1:2579"}}}, helm: an HTTP address, binary: an HTTP address}
  - values: {identities: {other: {type: managedIdentity, clientId: 22222222-2222-2222-2222-222222222222, objectId: b}}}
    helm: more than once
    binary: has no use
  - {values: {argocd: {registries: [{server: a.azurecr.io}, {server: a.azurecr.io}]}}, helm: merge the entries, binary: merge the entries}
  - values:
      identities: {teams: {type: namespace, tenantId: contoso.example}}
      argocd: {registries: [{server: a.azurecr.io, identity: teams}]}
    helm: every Argo CD project
    binary: cannot serve Argo CD
  - {values: {namespaceSelector: {matchExpressions: [{key: a, operator: In}]}}, helm: need values, binary: needs `values`}
  - values: {namespaceSelector: {matchLabels: {aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa.com/a: b}}}
    helm: does not match pattern
    binary: not a valid key
  - {values: {cloud: {registrySuffix: azurecr.example}}, helm: cloud needs both, binary: authorityHost}
  - {values: {cloud: {registrySuffix: example, authorityHost: login.example}}, helm: must be the domain, binary: must be the domain}
  - {values: {cloud: {registrySuffix: acr.example, authorityHost: "http://login.example"}}, helm: an HTTPS address, binary: an HTTPS address}
  - {values: {secretMetadata: {labels: {app.kubernetes.io/managed-by: me}}}, helm: decides itself, binary: pullkey's to set}
  - {values: {secretMetadata: {annotations: {a note: text}}}, helm: a note, binary: not a valid key}
  - {values: {secretName: Not A Name}, helm: secretName, binary: secretName}
  - {values: {renewEvery: 48h}, helm: from 1s to 24h, binary: from 1s to 24h}
  - {values: {renewEvery: 24h 1s}, helm: from 1s to 24h, binary: from 1s to 24h}
  - {values: {renewEvery: 999ms}, helm: from 1s to 24h, binary: from 1s to 24h}
  - {values: {renewEvery: 5m 1fortnight}, helm: from 1s to 24h, binary: from 1s to 24h}
  - {values: {tls: {validity: 29s}}, helm: from 30s to 10, binary: from 30s to 10}
  - {values: {tls: {validity: 3654d}}, helm: from 30s to 10, binary: from 30s to 10}
  - {values: {proxy: {apiServer: true}}, helm: needs a proxy, binary: set HTTPS_PROXY}
  - {values: {proxy: {apiServer: true, httpsProxy: "ftp://proxy.example"}}, helm: an address such as, binary: an address such as}
  - {values: {extraCaBundle: /etc/ca.pem}, helm: --set-file, binary: no PEM certificate}
  - {values: {extraCaBundle: "-----BEGIN CERTIFICATE-----\nMIIB\n"}, helm: --set-file, binary: cut short}
  - {release: pullkey-0.1.0, values: {}, helm: fullnameOverride, binary: --name}
