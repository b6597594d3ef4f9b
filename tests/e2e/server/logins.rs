//! Passwords, tokens and single sign-on.

use serde_json::json;

use super::{PASSWORD, Server, send};

#[test]
fn the_first_start_prints_a_password_that_must_be_changed() {
    let mut server = Server::unstarted();
    let mut command = server.command(&[]);
    command.env_remove("VEILFLOW_ADMIN_PASSWORD");
    server.launch(command);
    let once = server.log().lines().next().unwrap().rsplit(' ').next().unwrap().to_owned();
    let first = server.admin.with(server.admin.log_in("admin", &once).text_of("access_token"));
    first.get("users").is(403).says("one-time");
    first.call("PUT", "auth/password", json!({"old_password": once, "new_password": "short"})).is(400);
    let token = first
        .call("PUT", "auth/password", json!({"old_password": once, "new_password": "one of my own"}))
        .text_of("access_token");
    first.get("auth/userinfo").is(401);
    server.start(&[]);
    first.with(token).get("users").is(200);
    [&*once, PASSWORD].iter().for_each(|password| drop(server.admin.log_in("admin", password).is(401)));
}

#[test]
fn tokens_end_with_their_session_their_time_or_their_user() {
    let server = Server::new();
    let form = |path: &str, token: &str| send(server.admin.request("POST", path).form(&[("refresh_token", token)]));
    let works = |token: &String| server.admin.with(token.clone()).get("auth/userinfo").status == 200;
    let editor = server.user("e", "editor", &[]);
    let first = editor.log_in("e", PASSWORD).text_of("refresh_token");
    let second = form("auth/token/refresh", &first);
    form("auth/token/refresh", &first).is(401);
    assert!(works(&second.text_of("access_token")) && !works(&second.text_of("refresh_token")));
    form("auth/logout", &second.text_of("refresh_token")).is(204);
    assert!(!works(&second.text_of("access_token")) && works(&editor.token));
    let [expired, revoked, kept] =
        [0, 1, 1].map(|days| editor.post("auth/tokens", json!({"name": "ci", "days": days})));
    editor.call("DELETE", &format!("auth/tokens/{}", revoked.text_of("id")), json!({})).is(200);
    assert_eq!([&expired, &revoked, &kept].map(|reply| works(&reply.text_of("token"))), [false, false, true]);
    server.admin.call("PUT", "users/e", json!({"name": "e", "role": "editor", "disabled": true})).is(200);
    assert!(!works(&kept.text_of("token")) && !works(&editor.token));
    server.admin.call("DELETE", "users/admin", json!({})).is(409);
    server.admin.get("users").is(200);
}

#[test]
fn repeated_failed_logins_are_refused() {
    let server = Server::new();
    server.user("e", "editor", &[]);
    let statuses: Vec<u16> = (0..7).map(|_| server.admin.log_in("e", "a wrong guess").status).collect();
    assert_eq!(statuses, [401, 401, 401, 401, 401, 429, 429]);
    server.admin.log_in("e", PASSWORD).is(429).says("five minutes");
    server.admin.log_in("admin", PASSWORD).is(201);
}

mod oidc {
    use super::*;
    use crate::support::{Folder, Outcome, variable};

    /// Goes through the provider's pages as a browser would. Returns where it ends, after the `#`.
    fn browse(server: &Server, name: &str) -> String {
        let curl = |arguments: &[&str]| {
            let mut curl = std::process::Command::new("curl");
            curl.args(["-sL", "--noproxy", "*", "-b", "jar", "-c", "jar", "-o", "page", "-w", "%{url_effective}"])
                .args(arguments);
            Outcome::from(curl.current_dir(server.folder.path("")).output().unwrap()).exits(0).stdout
        };
        server.folder.write("jar", "");
        let login = curl(&[&format!("{}/optim/v1/auth/oidc/login", server.admin.url)]);
        let consent = curl(&[&login, "-d", &format!("prompt=login&login={name}&password=any")]);
        curl(&[&consent, "-d", "prompt=consent"]).split_once('#').unwrap().1.into()
    }

    #[test]
    fn a_login_at_the_provider_makes_a_viewer_and_takes_over_no_account() {
        let folder = Folder::new().with_variable("VEILFLOW_OIDC_CLIENT_SECRET", "testsecret");
        let mut server = Server::at(folder, variable("VEILFLOW_TEST_OIDC_CLIENT"));
        let issuer = variable("VEILFLOW_TEST_OIDC");
        let url = server.admin.url.clone();
        let options = ["--oidc-issuer", &issuer, "--oidc-client-id", "veilflow", "--public-url", &url];
        server.start(&options);
        let who = |server: &Server| {
            let token = browse(server, "admin").strip_prefix("sso=").unwrap().to_owned();
            let tokens = send(server.admin.request("POST", "auth/token/refresh").form(&[("refresh_token", token)]));
            server.admin.with(tokens.text_of("access_token")).get("auth/userinfo").json()
        };
        let first = who(&server);
        assert_eq!((&first["role"], &first["email"]), (&json!("viewer"), &json!("admin@example.org")));
        assert_eq!(who(&server)["sub"], first["sub"]);
        let unasked = server.admin.request("GET", "auth/oidc/callback?state=a&code=b").send().unwrap();
        assert!(unasked.headers()["location"].to_str().unwrap().starts_with("/#sso_error="));
        server.start(&[&options[..], &["--oidc-acr", "mfa"]].concat());
        assert!(browse(&server, "admin").contains("class"));
    }
}
