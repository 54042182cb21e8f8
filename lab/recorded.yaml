# The form of replies that ACR and Entra have really given. Statuses, keys, types and lifetimes follow Microsoft's public
# test recordings (MIT licence), and the names and ids are ours. Times are in seconds from the reply.
#
# - Exchanges, tokens and `challenge`: Azure/azure-cli at 09054fc, `test_acr_create_normal_check_health.yaml` and
#   `test_acr_create_abac.yaml`, recorded 2025-04-28.
# - `refused-exchange`, `catalog-challenge` and the pages: Azure/azure-sdk-assets at 2ed8683, the recordings of Go's
#   `azcontainerregistry`, 2024-01-24. They are of `/acr/v1/_catalog`, which is taken to agree with `/v2/_catalog`.
# - `empty-catalog` and `sign-in`: the recordings of the Azure SDK's JavaScript registry client, 2021-04-01.

sign-in:
  status: 200
  headers: &json {content-type: application/json; charset=utf-8}
  body: {access_token: TOKEN, token_type: Bearer, expires_in: 86399, ext_expires_in: 86399}

legacy-exchange:
  status: 200
  headers: *json
  body: {refresh_token: TOKEN}
  claims:
    <<: &common
      iss: Azure Container Registry
      aud: contoso.azurecr.io
      sub: person@contoso.example
      jti: &id 11111111-2222-3333-4444-555555555555
      appid: *id
      rid: "11111111222233334444555555555555"
      version: "1.0"
      nbf: -900
      iat: -900
    exp: 10800
    grant_type: refresh_token
    tenant: *id
    roles: []
    permissions: {actions: [read, write, delete, metadata/read, metadata/write, deleted/read, deleted/restore/action]}

abac-exchange:
  status: 200
  headers: *json
  body: {refresh_token: TOKEN}
  claims:
    <<: *common
    exp: 10800
    grant_type: refresh_token
    tenant: *id
    aad_identity: &identity
      ObjectId: *id
      TenantId: *id
      ApplicationId: *id
      ApplicationACR: "0"
      Groups: []
      ClaimNames: '{"groups":"src1"}'
      RoleTemplate: [*id]
      Scope: user_impersonation
      Version: "1.0"

refused-exchange:
  status: 401
  headers: {x-ms-correlation-request-id: *id}

# The repository does not exist.
legacy-token:
  status: 200
  headers: *json
  body: {access_token: TOKEN}
  claims:
    <<: *common
    version: "2.0"
    exp: 3600
    grant_type: access_token
    roles: []
    access: [{type: repository, name: shop/api, actions: [pull, push, metadata_write, metadata_read, delete]}]

abac-token-without-a-role:
  status: 200
  headers: *json
  body: {access_token: TOKEN}
  claims:
    <<: *common
    exp: 3600
    grant_type: access_token
    aad_identity: *identity
    access: [{type: repository, name: shop/api, actions: []}]

challenge:
  status: 401
  headers:
    <<: &registry {<<: *json, docker-distribution-api-version: registry/2.0}
    www-authenticate: Bearer realm="https://contoso.azurecr.io/oauth2/token",service="contoso.azurecr.io"
  body:
    errors:
      - code: UNAUTHORIZED
        message: &required authentication required, visit https://aka.ms/acr/authorization for more information.
        detail: null

catalog-challenge:
  status: 401
  headers:
    <<: *registry
    www-authenticate: Bearer realm="https://contoso.azurecr.io/oauth2/token",service="contoso.azurecr.io",scope="registry:catalog:*"
  body: {errors: [{code: UNAUTHORIZED, message: *required, detail: [{Type: registry, Name: catalog, Action: "*"}]}]}

first-page:
  status: 200
  headers: {<<: *registry, link: '</v2/_catalog?last=bank&n=1&orderby=>; rel="next"'}
  body: {repositories: [bank]}

second-page:
  status: 200
  headers: {<<: *registry, link: '</v2/_catalog?last=base&n=1&orderby=>; rel="next"'}
  body: {repositories: [base]}

last-page:
  status: 200
  headers: *registry
  body: {repositories: [shop]}

empty-catalog:
  status: 200
  headers: *registry
  body: {repositories: null}
