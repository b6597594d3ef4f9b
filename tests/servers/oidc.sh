# shellcheck shell=bash
# A provider of OpenID Connect, which takes any name with any password. It has the client `veilflow`.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

oidc_install() {
    need curl curl && need npm npm && cached oidc from_npm oidc-provider@8.8.1 || return
    oidc_module=$installed/node_modules/oidc-provider/lib/index.js
}

# Sets $oidc_issuer, and $oidc_client to the address at which the client is to listen.
oidc_start() {
    local port client_port
    temporary_folder oidc_home
    free_port port
    free_port client_port
    oidc_issuer=http://127.0.0.1:$port oidc_client=127.0.0.1:$client_port
    cat >"$oidc_home/provider.mjs" <<SCRIPT
import Provider from "$oidc_module";
new Provider("$oidc_issuer", {
  clients: [{ client_id: "veilflow", client_secret: "testsecret", redirect_uris: ["http://$oidc_client/optim/v1/auth/oidc/callback"] }],
  claims: { profile: ["preferred_username"], email: ["email"] },
  conformIdTokenClaims: false,
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, preferred_username: sub, email: sub + "@example.org" }) }),
}).listen($port, "127.0.0.1");
SCRIPT
    launch "$oidc_home" node provider.mjs
    wait_until "the OpenID provider" local_curl "$oidc_issuer/.well-known/openid-configuration"
}
